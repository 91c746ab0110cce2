package queue

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/jobs"
)

func manyDatasets(n int, handler Handler) map[string]Handler {
	handlers := map[string]Handler{}
	for i := range n {
		handlers["d"+strconv.Itoa(i)] = handler
	}
	return handlers
}

func TestAnnouncedSilentAndDelayedJobsRun(t *testing.T) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Sentinel, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			r, in := newRig(t, servers.Redis(t, topology)), newInbox()
			server := r.serve(manyDatasets(20, in.handle))

			r.enqueue("d1", Options{Priority: Background, Retries: 2}, slices.Repeat([]string{"1"}, 501)...)
			a, b := in.next(t), in.next(t)
			if a.Dataset != "d1" || a.Priority != Background || a.RetriesLeft != 2 || a.Err != nil || len(a.IDs)+len(b.IDs) != 501 {
				t.Errorf("got %+v and %+v", a, b)
			}
			task, err := jobs.Refresh{Dataset: "d2"}.Task(r.prefix)
			r.must(err)
			_, err = asynq.NewClientFromRedisClient(r.rdb).Enqueue(task)
			r.must(err)
			if job := in.next(t); job.Dataset != "d2" || job.Priority != Urgent {
				t.Errorf("got %+v", job)
			}
			r.enqueue("d3", Options{Priority: Urgent, Delay: time.Millisecond})
			if job := in.next(t); job.Dataset != "d3" {
				t.Errorf("got %+v", job)
			}
			sandboxtest.Eventually(t, "the dataset to be idle", func() bool { return server.Idle("d1") })
		})
	}
}

func TestMalformedJobsReachTheHandlerWithTheCause(t *testing.T) {
	r, in := sharedRig(t), newInbox()
	r.serve(map[string]Handler{"sku": in.handle})
	for cause, task := range map[string]*asynq.Task{
		`"mail"`:  asynq.NewTask("mail", []byte(`{"v":1,"dataset":"sku"}`)),
		"JSON":    asynq.NewTask(jobs.TypeRefresh, []byte(`{`)),
		`"other"`: asynq.NewTask(jobs.TypeRefresh, []byte(`{"v":1,"dataset":"other","ids":["1"]}`)),
	} {
		_, err := asynq.NewClientFromRedisClient(r.rdb).Enqueue(task, asynq.Queue(queueName(r.prefix, "sku", Urgent)))
		r.must(err)
		if job := in.next(t); len(job.IDs) > 0 || !strings.Contains(fmt.Sprint(job.Err), cause) {
			t.Errorf("got %+v; want an error that says %s", job, cause)
		}
	}
}

func TestAFailingJobIsRetriedThenDropped(t *testing.T) {
	r, in := sharedRig(t), newInbox()
	r.serve(map[string]Handler{"sku": func(_ context.Context, job Job) error {
		in <- job
		return errors.New("failed")
	}})
	r.enqueue("sku", Options{Priority: Urgent, Retries: 1})
	if first, second := in.next(t), in.next(t); first.RetriesLeft != 1 || second.RetriesLeft != 0 {
		t.Errorf("got %+v and %+v", first, second)
	}
	sandboxtest.Eventually(t, "the job to be gone", func() bool {
		return len(r.rdb.Keys(t.Context(), taskStem.of(queueName(r.prefix, "sku", Urgent))+"*").Val()) == 0
	})
	if got := r.backlog("sku", Urgent); got != (Backlog{}) {
		t.Errorf("the backlog is %+v", got)
	}
}

func TestADeadWorkersJobRunsAgain(t *testing.T) {
	r, in := sharedRig(t), newInbox()
	queue := queueName(r.prefix, "sku", Urgent)
	r.enqueue("sku", Options{Priority: Urgent, Retries: 1}, "1")
	id := r.rdb.RPopLPush(t.Context(), pending.of(queue), active.of(queue)).Val()
	r.must(r.rdb.ZAdd(t.Context(), lease.of(queue), redis.Z{Score: 1, Member: id}).Err())
	r.serve(map[string]Handler{"sku": in.handle})
	if job := in.next(t); job.RetriesLeft != 0 || !slices.Equal(job.IDs, []string{"1"}) {
		t.Errorf("got %+v", job)
	}
}

func TestAFullWorkerHoldsUpOnlyItsOwnQueue(t *testing.T) {
	r, in, release := sharedRig(t), newInbox(), make(chan struct{})
	server := r.serve(manyDatasets(2, in.holdUntil(release)))
	finish := sync.OnceFunc(func() { close(release) })
	defer finish()
	ids := slices.Repeat([]string{"1"}, 500)
	for range maxHeldIDs / len(ids) {
		r.enqueue("d0", Options{Priority: Background}, ids...)
		in.next(t)
	}
	// The worker may have asked for one more job before it counted the last, so this queues two.
	r.enqueue("d0", Options{Priority: Background}, slices.Concat(ids, ids)...)
	for dataset, priority := range map[string]Priority{"d0": Urgent, "d1": Background} {
		r.enqueue(dataset, Options{Priority: priority})
		for job := in.next(t); job.Dataset != dataset || job.Priority != priority; {
			job = in.next(t)
		}
	}
	if got := r.backlog("d0", Background); got.Waiting == 0 || got.Waiting+got.Running != 18 {
		t.Errorf("the backlog is %+v", got)
	}
	sandboxtest.Eventually(t, "the dataset to be busy", func() bool { return !server.Idle("d0") })
	finish()
	sandboxtest.Eventually(t, "the other jobs to run", func() bool { return r.backlog("d0", Background) == Backlog{} })
}

func TestRunningJobsAreRequeuedAndDrained(t *testing.T) {
	t.Parallel()
	r, in, release := newRig(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), newInbox(), make(chan struct{})
	server := r.serve(map[string]Handler{"sku": in.holdUntil(release)})
	r.enqueue("sku", Options{Priority: Urgent, Retries: 4}, "1")
	in.next(t)
	if got := r.rdb.PubSubChannels(t.Context(), "asynq*").Val(); len(got) > 0 {
		t.Errorf("Asynq subscribed to %v", got)
	}
	r.must(r.rdb.Del(t.Context(), queueListKey).Err())
	r.must(r.client.RequeueRunning(t.Context(), "sku", Urgent))
	if twin := in.next(t); twin.RetriesLeft != 4 || !slices.Equal(twin.IDs, []string{"1"}) {
		t.Errorf("the twin is %+v", twin)
	}
	context.AfterFunc(server.tasks.Context(), func() { close(release) })
	server.Drain()
	if got := r.backlog("sku", Urgent); got != (Backlog{}) {
		t.Errorf("after draining, the backlog is %+v", got)
	}
}

// retired reports whether no queue has a worker.
func retired(server *Server) bool {
	for _, q := range server.queues {
		q.mu.Lock()
		working := q.worker != nil
		q.mu.Unlock()
		if working {
			return false
		}
	}
	return true
}

func TestNoJobIsLostWhileWorkersComeAndGo(t *testing.T) {
	r, in := sharedRig(t), newInbox()
	server := serve(r.rdb, r.prefix, map[string]Handler{"sku": in.handle}, slog.New(slog.DiscardHandler), time.Millisecond)
	defer server.Drain()
	for i := range 100 {
		r.enqueue("sku", Options{Priority: Urgent}, strconv.Itoa(i))
		if job := in.next(t); job.IDs[0] != strconv.Itoa(i) {
			t.Fatalf("job %d came as %+v", i, job)
		}
		if i%3 == 0 {
			sandboxtest.Eventually(t, "the worker to retire", func() bool { return retired(server) })
		}
	}
}

func TestEmptyQueuesCostOneCommandAPollAndUseNoSharedNames(t *testing.T) {
	t.Parallel()
	r, in := newRig(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), newInbox()
	commands, handlers := record(r.rdb), manyDatasets(20, in.handle)
	var logged bytes.Buffer
	server := serve(r.rdb, r.prefix, handlers, slog.New(slog.NewTextHandler(&logged, nil)), time.Millisecond)
	defer server.Drain()
	for dataset := range handlers {
		r.enqueue(dataset, Options{Priority: Urgent})
		in.next(t)
	}
	sandboxtest.Eventually(t, "the workers to retire, and two polls of one command each", func() bool {
		sent := commands.sent()
		return retired(server) && !slices.ContainsFunc(sent[len(sent)-2:], func(args []any) bool { return args[0] != "exists" || len(args) <= 200 })
	})
	server.Drain()
	if sent := fmt.Sprint(commands.sent()); strings.Contains(sent, "asynq:servers") || strings.Contains(sent, "asynq:workers") {
		t.Error("Asynq listed its servers")
	}
	if strings.Contains(logged.String(), "the job queue failed") {
		t.Errorf("it logged %s", &logged)
	}
}

func TestADeadMasterStopsOnlyItsOwnQueues(t *testing.T) {
	t.Parallel()
	deployment := sandboxtest.Redis(t, sandbox.RedisOptions{Topology: sandbox.Cluster, Args: []string{"--cluster-require-full-coverage", "no"}})
	r, in := newRig(t, deployment), newInbox()
	masterOf := func(key string) string {
		master, err := r.rdb.(*redis.ClusterClient).MasterForKey(t.Context(), key)
		r.must(err)
		return master.Options().Addr
	}
	handlers, dead := manyDatasets(20, in.handle), masterOf(queueListKey)
	server := r.serve(handlers)
	sandboxtest.Eventually(t, "the first poll", func() bool { return server.Idle("d0") })
	r.enqueue("nobody's", Options{Priority: Urgent}) // go-redis asks any node about commands, once.
	for _, node := range deployment.Nodes() {
		if node.Addr == dead {
			r.must(node.Freeze())
			defer func() { r.must(node.Thaw()) }()
		}
	}
	live := 0
	for dataset := range handlers {
		if masterOf(pending.of(queueName(r.prefix, dataset, Urgent))) != dead {
			r.enqueue(dataset, Options{Priority: Urgent, Delay: time.Millisecond}) // Only a poll finds a delayed job.
			live++
		}
	}
	for range max(live, 1) {
		in.next(t)
	}
}
