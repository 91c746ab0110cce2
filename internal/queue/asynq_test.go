package queue

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/jobs"
)

// It runs a plain Asynq client and server, and compares the commands that they
// send with testdata/asynq.txt. A script shows there as its SHA-1 and its keys.
func TestAsynqSendsTheCommandsThatThisPackageKnows(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandboxtest.Redis(t, sandbox.RedisOptions{}))
	commands := record(r.rdb)
	client := asynq.NewClientFromRedisClient(r.rdb)
	for _, delay := range []time.Duration{0, time.Hour} {
		_, err := client.Enqueue(asynq.NewTask("fails", nil), asynq.Queue("q"), asynq.MaxRetry(0), asynq.ProcessIn(delay))
		r.must(err)
	}
	_, err := asynq.NewInspectorFromRedisClient(r.rdb).ListActiveTasks("q")
	r.must(err)
	server := asynq.NewServerFromRedisClient(r.rdb, asynq.Config{
		Queues: map[string]int{"q": 1}, LogLevel: asynq.FatalLevel,
		TaskCheckInterval: 10 * time.Millisecond, DelayedTaskCheckInterval: 10 * time.Millisecond, JanitorInterval: 10 * time.Millisecond,
	})
	r.must(server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return errors.New("failed") })))
	sandboxtest.Eventually(t, "Asynq to use the archived, retry and completed keys of keys.go", func() bool {
		sent := describe(commands.sent())
		return !slices.ContainsFunc([]keyKind{archived, retry, completed}, func(kind keyKind) bool { return !strings.Contains(sent, kind.of("q")) })
	})
	server.Shutdown()

	want, err := os.ReadFile("testdata/asynq.txt")
	r.must(err)
	if got := describe(commands.sent()); got != string(want) {
		t.Errorf("Asynq's private keys or scripts have changed. Check keys.go, clientredis.go, workerredis.go and "+
			"the Lua files against its internal/rdb, then update testdata/asynq.txt.\nIt now sends:\n%s\nIt used to send:\n%s", got, want)
	}
}

// describe lists the distinct commands, without what differs from run to run.
func describe(commands [][]any) string {
	varying := regexp.MustCompile(`\{\S+:\d+:\S+\}|[0-9a-f-]{36}$|\d{4}-\d\d-\d\d$`)
	lines := map[string]bool{}
	for _, args := range commands {
		line := fmt.Sprint(args[0], " ", args[1])
		if args[0] == "eval" { // It repeats an evalsha that Redis did not know.
			continue
		}
		if args[0] == "evalsha" {
			count, _ := args[2].(int)
			for _, key := range args[3 : 3+count] {
				line += " " + varying.ReplaceAllString(fmt.Sprint(key), "*")
			}
		}
		lines[line+"\n"] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(lines)), "")
}

func TestAsynqReadsOurJobsAsItsOwn(t *testing.T) {
	r := sharedRig(t)
	r.enqueue("sku", Options{Priority: Urgent, Retries: 3}, "1")
	r.enqueue("sku", Options{Priority: Urgent, Delay: time.Hour}, "2")
	inspector, queue := asynq.NewInspectorFromRedisClient(r.rdb), r.prefix+"everwarm:sku:urgent"
	sandboxtest.Eventually(t, "the queue to be listed", func() bool { return r.rdb.SIsMember(t.Context(), queueListKey, queue).Val() })
	ready, err := inspector.ListPendingTasks(queue)
	r.must(err)
	if len(ready) != 1 || ready[0].Type != jobs.TypeRefresh || ready[0].MaxRetry != 3 || string(ready[0].Payload) != `{"v":1,"dataset":"sku","ids":["1"]}` {
		t.Errorf("the pending jobs are %+v", ready)
	}
	delayed, err := inspector.ListScheduledTasks(queue)
	r.must(err)
	if len(delayed) != 1 || time.Until(delayed[0].NextProcessAt).Round(time.Hour) != time.Hour {
		t.Errorf("the scheduled jobs are %+v", delayed)
	}
	if info, err := inspector.GetQueueInfo(queue); err != nil || info.Latency <= 0 || info.Latency > time.Hour {
		t.Errorf("the queue is %+v, %v", info, err)
	}
}
