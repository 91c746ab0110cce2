package command_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
)

func numbers(from, to int) string {
	var lines strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintln(&lines, n)
	}
	return lines.String()
}

func TestRefreshAndWaitCountsAndNamesFailures(t *testing.T) {
	s := newSite(t, strings.Replace(sku, "price from", "6 / price as ratio from", 1))
	s.serve()
	s.run("refresh sku --all --wait").prints(0, "sku: 1200 changed, 0 unchanged, 0 absent, 0 failed")
	s.exec("update skus set name = 'new' where id = 1; delete from skus where id = 3; update skus set price = 0 where id = 4")
	s = s.withoutDatabase()
	s.run("refresh sku 1 01 2 3 --wait --json").prints(0, `{"dataset":"sku","changed":1,"unchanged":1,"absent":1,"failed":0,"failures":[]}`)
	s.run("inspect sku 1").exits(0, "state fresh", `"new"`)
	s.run("refresh sku 4 5 --wait").exits(1, "0 changed, 1 unchanged, 0 absent, 1 failed", "failed 4:", "division by zero")
	s.run("refresh sku 4 --wait --json").exits(1, `"failed":1,"failures":[{"id":"4","error":"`)
}

func TestRefreshRunsWhenARefresherStarts(t *testing.T) {
	s := newSite(t, sku)
	s.run("refresh sku 2000").prints(0, "Queued a refresh of 1 id of sku.").exits(0, "warning: no refresher")
	s.run("refresh sku --all --json").prints(0, `{"dataset":"sku","queued":1200,"refreshers":0,"failed":0,"failures":[]}`)
	s.run("status --json").exits(0, `"background":{"waiting":3,`, `"urgent":{"waiting":1,`, `"refreshers":[]`)
	s.serve()
	s.eventually("verify sku --all", "1201 same")

	// A bulk refresh reloads even what is fresh.
	s.exec("update skus set name = 'new'")
	s.pipe(numbers(1, 1200), "refresh sku --file -").prints(0, "Queued a refresh of 1200 ids of sku.")
	s.eventually("inspect sku 1200", `"new"`)
}

func TestOneIDOvertakesABacklog(t *testing.T) {
	s := newSite(t, " {}")
	// Each query of the backlog ends only when the test lets one through.
	turn := make(chan struct{})
	s.goDatasets = []dataset.Source{dataset.Def[int64, int64]{Name: "n", Load: func(_ context.Context, ids []int64) (map[int64]int64, error) {
		if !slices.Contains(ids, 0) {
			select {
			case <-turn:
			case <-t.Context().Done():
			}
		}
		return map[int64]int64{0: 0}, nil
	}}}
	s.pipe(numbers(1, 100_000), "refresh n --file -").exits(0, "100000 ids")
	s.serve()
	turn <- struct{}{}
	done := make(chan outcome, 1)
	go func() { done <- s.run("refresh n 0 --wait") }()
	for passed := 1; passed < 100; passed++ {
		select {
		case o := <-done:
			o.exits(0, "1 changed")
			return
		case <-time.After(200 * time.Millisecond):
			turn <- struct{}{}
		}
	}
	t.Error("half of the backlog ran first")
}

func TestRefreshTimeout(t *testing.T) {
	s := newSite(t, " {}")
	s.goDatasets = []dataset.Source{goDataset("slow", func(id int64) int64 { <-t.Context().Done(); return id })}
	s.serve()
	s.run("refresh slow 1 --wait --timeout 200ms").exits(1, "not done within the --timeout of 200ms")
}

func TestIDFilesGiveTheSameIDs(t *testing.T) {
	s := newSite(t, sku+"  user:\n    key: {id: uuid}\n    query: select key.id\n").withoutDatabase()
	for name, file := range map[string]string{
		"clean":       "7\n8\n",
		"exported":    "\ufeffPrice list\r\n\r\nname;id\r\n\"a;b\"; 007 \r\n;\r\nc;\"8\"\r\nd;7\r\n",
		"tabs":        "id\tprice\n7\t1,5\n8\t2",
		"by --column": "no,code\n1,7\n2,8\n",
	} {
		s.prefix += "x"
		_, flag, _ := strings.Cut(name, "by ")
		if flag != "" {
			flag += " code"
		}
		s.run("refresh sku --file "+s.write("ids.csv", file)+" "+flag).exits(0, "2 ids")
		if got := queuedJobs(s, "sku"); len(got) != 1 || !strings.Contains(got[0], `"ids":["7","8"]`) {
			t.Errorf("%s: queued %q", name, got)
		}
	}
	const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	s.pipe(strings.ToUpper(id)+"\n"+id, "refresh user --file -").exits(0, "1 id")
	if got := queuedJobs(s, "user"); !slices.ContainsFunc(got, func(job string) bool { return strings.Contains(job, id) }) {
		t.Errorf("queued %q", got)
	}
}

func TestABadIDFileQueuesNothing(t *testing.T) {
	s := newSite(t, sku)
	s.pipe(numbers(1, 1000)+"1.23457E+11\n", "refresh sku --file -").exits(2, "stdin: line 1001", "1.23457E+11")
	s.pipe("id\n", "refresh sku --file -").exits(0, "0 ids", "warning: the file holds no ids")
	s.pipe("code,stock\n1,2\n", "refresh sku --file -").exits(2, "line 1", "--column")
	if got := queuedJobs(s, "sku"); len(got) > 0 {
		t.Errorf("queued %q", got)
	}
}

// queuedJobs returns the tasks in a dataset's queues, as Asynq stores them.
func queuedJobs(s site, name string) (tasks []string) {
	rdb := s.client()
	keys, err := rdb.Keys(s.Context(), "asynq:{"+s.prefix+"everwarm:"+name+":*}:t:*").Result()
	s.must(err)
	for _, key := range keys {
		tasks = append(tasks, rdb.HGet(s.Context(), key, "msg").Val())
	}
	return tasks
}

// awaitNoJobs is for after --wait, which queues a second job if the first is slow to start.
func (s site) awaitNoJobs(name string) {
	s.Helper()
	sandboxtest.Eventually(s, "the jobs have ended", func() bool { return len(queuedJobs(s, name)) == 0 })
}

func TestInvalidate(t *testing.T) {
	s := newSite(t, sku)
	s.serve()
	s.run("get sku 1 2 3").exits(0)
	s.exec("update skus set name = 'new'")
	s = s.withoutDatabase()
	s.run("invalidate sku 1").prints(0, "Invalidated 1 id of sku.")
	s.pipe("id\n2\n", "invalidate sku -f - --json").prints(0, `{"dataset":"sku","all":false,"invalidated":1,"failed":0,"failures":[]}`)
	s.run("get sku 1 2 3").exits(0, `1,"name":"new"`, `2,"name":"new"`, `3,"name":"sku 3"`)
	s.run("invalidate sku --all").prints(0, "Invalidated all of sku.")
	s.run("inspect sku 3").exits(0, "state invalidated")
	s.run("get sku 3").exits(0, `"new"`)
}

func TestForeignKeysAreNamedAndLeftAlone(t *testing.T) {
	s := newSite(t, sku)
	s.serve()
	rdb, key := s.client(), s.prefix+"sku:2"
	s.must(rdb.HSet(t.Context(), key, "theirs", 1).Err())
	s.run("invalidate sku 1 2").exits(1, "Invalidated 1 id", "failed 2:", key)
	s.run("refresh sku 1 2").exits(1, "refresh of 1 id", "failed 2:", key)
	s.run("refresh sku 1 2 --wait").exits(1, "1 failed", key)
	s.run("inspect sku 2").exits(1, key)
	s.run("check").exits(4, "error sku keys", key)
	if rdb.HGet(t.Context(), key, "theirs").Val() != "1" {
		t.Error("the key was changed")
	}
}

func TestInvalidateFailsWhenRedisRefuses(t *testing.T) {
	s := newSite(t, sku)
	server := sandboxtest.Redis(t, sandbox.RedisOptions{})
	s.redis = server.URL()
	s.run("invalidate sku 1").exits(0, "warning: no refresher")
	s.must(sandboxtest.Client(t, server).Do(t.Context(), "acl", "setuser", "default", "-hset", "-publish").Err())
	s.run("invalidate sku 1").prints(1).exits(1, "old values may still be served")
	s.run("invalidate sku --all").prints(1).exits(1, "old values may still be served")
	s.must(server.Nodes()[0].Kill())
	s.run("invalidate sku 1").prints(1).exits(1, "redis failed")
}
