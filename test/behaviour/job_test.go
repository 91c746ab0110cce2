package behaviour_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

func (w *world) urgentQueue() string { return w.Prefix + "everwarm:sku:urgent" }

// enqueue does what a program with nothing but an Asynq client would.
func (w *world) enqueue(kind, payload string) {
	w.t.Helper()
	_, err := asynq.NewClientFromRedisClient(w.RDB).Enqueue(asynq.NewTask(kind, []byte(payload)), asynq.Queue(w.urgentQueue()))
	must(w.t, err)
}

// tasks returns how many tasks the fleet's Redis holds, in any state.
func (w *world) tasks() int {
	everything := *w.Fleet
	everything.Prefix = "asynq:{" + w.Prefix
	return len(everything.Keys("*}:t:*"))
}

func TestAPlainAsynqClientCanEnqueueARefresh(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		s := w.shop(7)
		r := s.process()
		warm(w, r, 7)
		s.Set(7, 50)
		w.enqueue("everwarm:refresh", `{"v":1,"dataset":"sku","ids":["7","1"],"if_stale":true}`)
		eventually(t, "the job to end", func() bool { return w.tasks() == 0 })
		equal(t, "loads of the fresh id", s.Loads(7), 1)
		equal(t, "loads of the missing id", s.Loads(1), 1)

		w.enqueue("everwarm:refresh", `{ "ids": ["007", "7"], "dataset": "sku", "v": 1 }`)
		eventually(t, "the job to end", func() bool { return w.tasks() == 0 })
		awaitPrice(t, r, 7, 50)
		equal(t, "loads", s.Loads(7), 2)
	})
}

func TestMalformedJobsAreDroppedAndBlockNothing(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		s := w.shop(2)
		payloads := []string{
			``, `{`, `null`, "\xff", `{"v":2,"dataset":"sku","ids":["1"]}`, `{"v":1,"dataset":"other","ids":["1"]}`,
			`{"v":1,"dataset":"sku"}`, `{"v":1,"dataset":"sku","ids":[1]}`, `{"v":1,"dataset":"sku","ids":["abc","2"]}`,
			`{"v":1,"dataset":"sku","ids":[` + strings.Repeat(`"1",`, 500) + `"1"]}`,
		}
		for _, payload := range payloads {
			w.enqueue("everwarm:refresh", payload)
		}
		w.enqueue("email:send", `{"v":1,"dataset":"sku","ids":["1"]}`)
		eventually(t, "the queue to empty", func() bool { return w.tasks() == 0 })
		equal(t, "dropped jobs", s.worker.Counts.Of(dataset.JobDropped), len(payloads)+1)
		equal(t, "loads of the good id beside a bad one", s.Loads(2), 1)
		equal(t, "loads from malformed jobs", s.Loads(1), 0)
		wantPrice(t, s.process(), 1, 100)
	})
}

func TestWorkersTakeOnlyTheirOwnDatasetsJobs(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		probe := computed(t, func(id int64) sku { return sku{ID: id} })
		other := w.Worker(skuDef{Name: "other", Load: probe.Load})
		must(t, testbed.For(w.client(), skuDef{Name: "sku"}).Refresh(t.Context(), 1))
		get(t, testbed.For(w.client(), skuDef{Name: "other"}), 2)
		eventually(t, "only the unserved job to remain", func() bool { return w.tasks() == 1 })

		s := w.shop(1)
		eventually(t, "its own worker to run it", func() bool { return w.fresh("sku:1") })
		equal(t, "the other worker's loads", probe.Calls(), 1)
		equal(t, "dropped jobs", other.Counts.Of(dataset.JobDropped)+s.worker.Counts.Of(dataset.JobDropped), 0)
	})
}

func TestReadsBringBackAKeyWhoseJobsFailedForGood(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		s := w.shop(1, ttl(time.Hour))
		wantPrice(t, s.process(), 1, 100)
		eventually(t, "the job to end", func() bool { return w.tasks() == 0 })
		s.Fail(errBroken)
		s.Set(1, 50)
		w.age("sku:1", 2*time.Hour)
		r := s.process()
		wantPrice(t, r, 1, 100)
		eventually(t, "the job's last failure", func() bool { return s.Calls() > 2 && w.tasks() == 0 })
		equal(t, "fresh", w.fresh("sku:1"), false)

		s.Fail(nil)
		awaitPrice(t, r, 1, 50)
	})
}

func TestReadsBringBackAKeyWhoseJobWasArchivedOrLost(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		s := w.shop(2)
		r, inspector := s.process(), asynq.NewInspectorFromRedisClient(w.RDB)
		warm(w, r, 1)
		warm(w, r, 2)
		s.Exec("update TABLE set price = 50")
		s.worker.Stop()

		for i, lose := range []func(queue string) (int, error){inspector.ArchiveAllPendingTasks, inspector.DeleteAllPendingTasks} {
			must(t, r.Refresh(t.Context(), int64(i+1)))
			eventually(t, "the queue to be listed", func() bool { return w.RDB.SIsMember(t.Context(), "asynq:queues", w.urgentQueue()).Val() })
			lost, err := lose(w.urgentQueue())
			must(t, err)
			equal(t, "a job was lost", lost > 0, true)
		}
		w.Worker(s.Def())
		awaitPrice(t, r, 1, 50)
		awaitPrice(t, r, 2, 50)
	})
}

func TestRefreshAndWaitAsksAgainWhenItsJobIsLost(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		s := w.shop(1)
		inspector := asynq.NewInspectorFromRedisClient(w.RDB)
		must(t, inspector.PauseQueue(w.urgentQueue()))
		r := s.process()
		result := start(func() (struct{}, error) { return struct{}{}, r.RefreshAndWait(t.Context(), 1) })
		eventually(t, "a job to delete", func() bool {
			lost, _ := inspector.DeleteAllPendingTasks(w.urgentQueue())
			return lost > 0
		})
		must(t, inspector.UnpauseQueue(w.urgentQueue()))
		_, err := result()
		must(t, err)
	})
}

func TestAReaderWithALoaderTakesOverFromADeadWorker(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		table := testbed.NewTable(t, database(t), 1)
		def := table.Def()
		def.TTL = 200 * time.Millisecond
		rdb, wire := tap(t, w.Redis)
		dying := w.WorkerOn(rdb, worker.Config{}, def)
		client := w.client()
		r := testbed.For(client, def)
		eventually(t, "the worker to do the refreshing", func() bool {
			wantPrice(t, r, 1, 100)
			return dying.Counts.Of(dataset.KeyLoaded) > 0
		})
		wire.freeze()
		table.Set(1, 50)
		eventually(t, "the new price", func() bool { return promptly(t, r).Value.Price == 50 })
	})
}

func TestWithNoRefresherAReaderSaysSoAndServesWhatItCan(t *testing.T) {
	inModes(t, perTopology, func(t *testing.T, w *world) {
		s := w.shop(3, func(def *skuDef) { def.Timeout = time.Minute })
		wantPrice(t, s.process(), 1, 100)
		s.worker.Stop()
		w.age("sku:1", 2*time.Hour)
		r := s.process()
		unserved := startGet(t.Context(), testbed.For(w.client(), skuDef{Name: "typo"}), 1)

		wantError(t, failure(t, r, 2), reader.ErrUnavailable, "no refresher")
		wantError(t, r.RefreshAndWait(t.Context(), 3), reader.ErrUnavailable, "no refresher")
		equal(t, "the retained value is stale", promptly(t, r).Stale, true)
		_, err := unserved()
		wantError(t, err, reader.ErrUnavailable, "no refresher", "typo")

		w.Worker(s.Def())
		wantPrice(t, r, 2, 100)
	})
}

func TestTheQueueCanLiveOnASecondRedis(t *testing.T) {
	inModes(t, func(m mode) bool { return perTopology(m) && m.topology != sandbox.Sentinel }, func(t *testing.T, w *world) {
		queue := sandboxtest.Client(t, servers.Redis(t, sandbox.Sentinel))
		table := testbed.NewTable(t, database(t), 1)
		w.WorkerOn(w.RDB, worker.Config{Queue: queue}, table.Def())
		r := testbed.For(w.Client(reader.Config{Queue: queue}), skuDef{Name: "sku"})
		wantPrice(t, r, 1, 100)
		table.Set(1, 50)
		must(t, r.Refresh(t.Context(), 1))
		awaitPrice(t, r, 1, 50)

		listed := func(names []string) bool { return strings.Contains(fmt.Sprint(names), w.urgentQueue()) }
		equal(t, "the queue is on its own Redis", listed(queue.SMembers(t.Context(), "asynq:queues").Val()), true)
		equal(t, "the queue is on the cache's Redis", listed(w.RDB.SMembers(t.Context(), "asynq:queues").Val()), false)
		equal(t, "cache keys on the queue's Redis", len(queue.Keys(t.Context(), w.Prefix+"*").Val()), 0)
	})
}

func TestManyJobsOfOneIDShareBatches(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		const n = 300
		s := w.shop(n, func(def *skuDef) { def.Timeout = time.Minute })
		hold := s.Hold()
		for _, id := range span(1, n) {
			w.enqueue(jobs.TypeRefresh, fmt.Sprintf(`{"v":1,"dataset":"sku","ids":["%d"],"if_stale":true}`, id))
		}
		eventually(t, "the worker to hold every job", func() bool {
			return w.RDB.LLen(t.Context(), "asynq:{"+w.urgentQueue()+"}:active").Val() == n
		})
		hold.Release()
		eventually(t, "the jobs to end", func() bool { return w.tasks() == 0 })
		equal(t, "cached keys", len(w.Keys("sku:*")), n)
		if s.Calls() > n/5 {
			t.Errorf("%d jobs took batches of %v", n, s.Batches())
		}
	})
}

func TestAFullQueueRefusesOnlyJobsThatReadsWillRepeat(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		pending := "asynq:{" + w.urgentQueue() + "}:pending"
		must(t, w.RDB.LPush(t.Context(), pending, slices.Repeat([]string{"filler"}, queue.MaxBacklog-1)).Err())
		client := queue.NewClient(w.RDB, w.Prefix)
		enqueue := func(ifStale bool) error {
			return client.Enqueue(t.Context(), jobs.Refresh{Dataset: "sku", IDs: []string{"1"}, IfStale: ifStale}, queue.Options{Priority: queue.Urgent})
		}
		must(t, enqueue(true))
		wantError(t, enqueue(true), queue.ErrFull, w.urgentQueue())
		equal(t, "waiting jobs", w.RDB.LLen(t.Context(), pending).Val(), queue.MaxBacklog)
		must(t, enqueue(false))
		equal(t, "waiting jobs with a forced one", w.RDB.LLen(t.Context(), pending).Val(), queue.MaxBacklog+1)
	})
}

func TestABulkRefreshAndWaitIsNotHeldByMinInterval(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		const n = cachekey.MaxBatch + 1
		s := w.shop(n, func(def *skuDef) { def.TTL, def.MinInterval = 2*time.Hour, time.Hour })
		r, ids := s.process(), span(1, n)
		wantPrices(t, r, ids, 100)
		s.Exec("update TABLE set price = 50")
		must(t, r.RefreshAndWait(t.Context(), ids...))
		wantPrices(t, r, ids, 50)
	})
}
