package worker_test

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

var servers sandboxtest.Shared

func TestMain(m *testing.M) {
	if err := testbed.Parallel(8); err != nil {
		log.Fatal(err)
	}
	os.Exit(servers.Run(m))
}

// squares returns a fleet, and a dataset that loads through a probe.
func squares(t *testing.T) (*testbed.Fleet, dataset.Def[int, int], *testbed.Probe[int, int]) {
	t.Parallel()
	probe := testbed.NewProbe(t, func(_ context.Context, keys []int) (map[int]int, error) {
		values := map[int]int{}
		for _, key := range keys {
			values[key] = key * key
		}
		return values, nil
	})
	return testbed.New(t, servers.Redis(t, sandbox.Single)), dataset.Def[int, int]{Name: "square", Load: probe.Load}, probe
}

func enqueue(t *testing.T, f *testbed.Fleet, kind, payload string, retries int) {
	t.Helper()
	task := asynq.NewTask(kind, []byte(payload), asynq.Queue(f.Prefix+"everwarm:square:urgent"), asynq.MaxRetry(retries))
	if _, err := asynq.NewClientFromRedisClient(f.RDB).Enqueue(task); err != nil {
		t.Fatal(err)
	}
}

// awaitNoJobs returns when the queue holds no task in any state, the archive included.
func awaitNoJobs(t *testing.T, f *testbed.Fleet) {
	t.Helper()
	sandboxtest.Eventually(t, "the jobs to go", func() bool {
		tasks, err := f.RDB.Keys(t.Context(), "asynq:{"+f.Prefix+"*}:t:*").Result()
		return err == nil && len(tasks) == 0
	})
}

func refused(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	f, _, _ := squares(t)
	for cause, c := range map[string]struct {
		rdb redis.UniversalClient
		cfg worker.Config
	}{
		"nil":                 {},
		"Prefix":              {f.RDB, worker.Config{Prefix: "a*"}},
		"Guard.MaxRate":       {f.RDB, worker.Config{Guard: dataset.Guard{MaxRate: -1}}},
		"Guard.MaxConcurrent": {f.RDB, worker.Config{Guard: dataset.Guard{MaxConcurrent: -1}}},
	} {
		_, err := worker.New(c.rdb, c.cfg)
		refused(t, err, cause)
	}
}

func TestMisuseIsRefused(t *testing.T) {
	f, def, _ := squares(t)
	w, err := worker.New(f.RDB, worker.Config{})
	if err != nil {
		t.Fatal(err)
	}
	watched := def
	watched.Watch = []dataset.Watch{{Table: "squares", Key: []string{"id"}}}
	refused(t, w.Run(t.Context()), "no dataset")
	refused(t, w.Ready(), "not running")
	refused(t, w.Add(testbed.Remote(def)), "needs its Load")
	refused(t, w.Add(watched), "Config.Feed")
	refused(t, errors.Join(w.Add(def), w.Add(def)), "defined twice")
	refused(t, w.RebuildFilter(t.Context(), def.Name), "no Bloom filter")

	running := f.Worker(def)
	def.Name = "late"
	refused(t, running.Add(def), "before Run")
	refused(t, running.Run(t.Context()), "only once")
}

func TestStoppingFinishesTheJobsThatWereTaken(t *testing.T) {
	f, def, probe := squares(t)
	w, hold := f.Worker(def), probe.Hold()
	enqueue(t, f, jobs.TypeRefresh, `{"v":1,"dataset":"square","ids":["3"]}`, 0)
	hold.Wait()
	go w.Stop()
	sandboxtest.Eventually(t, "the worker to drain", func() bool { return w.Ready() != nil })
	hold.Release()
	w.Stop()
	if got, err := testbed.For(f.Client(reader.Config{}), testbed.Remote(def)).Get(t.Context(), 3); got != 9 {
		t.Errorf("read %d, %v", got, err)
	}
	awaitNoJobs(t, f)
}

func TestAJobReloadsUnlessItSaysIfStale(t *testing.T) {
	f, def, probe := squares(t)
	f.Worker(def)
	for _, step := range []struct {
		extra string
		loads int
	}{{`,"if_stale":true`, 1}, {`,"if_stale":true`, 1}, {``, 2}} {
		enqueue(t, f, jobs.TypeRefresh, `{"v":1,"dataset":"square","ids":["7","007"]`+step.extra+`}`, 0)
		awaitNoJobs(t, f)
		if probe.Loads(7) != step.loads {
			t.Fatalf("%d loads, want %d", probe.Loads(7), step.loads)
		}
	}
}

func TestMalformedJobsAreDroppedAndGoodIDsKept(t *testing.T) {
	f, def, probe := squares(t)
	w := f.Worker(def)
	payloads := []string{
		``, `{`, `{"v":2,"dataset":"square","ids":["1"]}`, `{"v":1,"dataset":"other","ids":["1"]}`,
		`{"v":1,"dataset":"square"}`, `{"v":1,"dataset":"square","ids":["abc","2"]}`,
	}
	for _, payload := range payloads {
		enqueue(t, f, jobs.TypeRefresh, payload, 25)
	}
	enqueue(t, f, "email:send", `{"v":1,"dataset":"square","ids":["1"]}`, 25)
	awaitNoJobs(t, f)
	if dropped := w.Counts.Of(dataset.JobDropped); dropped != len(payloads)+1 || probe.Calls() != 1 || probe.Loads(2) != 1 {
		t.Errorf("%d jobs were dropped, and there were queries of %v ids", dropped, probe.Batches())
	}
}

func TestOnlyTheFailedIDsOfAJobAreRetriedAndNothingIsArchived(t *testing.T) {
	f, def, _ := squares(t)
	probe := testbed.NewProbe(t, func(context.Context, []int) (map[int]int, error) {
		return map[int]int{1: 1}, dataset.KeyErrors[int]{2: errors.New("broken")}
	})
	def.Load = probe.Load
	f.Worker(def)
	enqueue(t, f, jobs.TypeRefresh, `{"v":1,"dataset":"square","ids":["1","2"]}`, 2)
	awaitNoJobs(t, f)
	if probe.Loads(1) != 1 || probe.Loads(2) != 3 {
		t.Errorf("the good id was loaded %d times and the bad one %d, want 1 and 3", probe.Loads(1), probe.Loads(2))
	}
}

func TestJobsGoThroughASecondRedis(t *testing.T) {
	f, def, _ := squares(t)
	queue := sandboxtest.Client(t, servers.Redis(t, sandbox.Cluster))
	f.WorkerOn(f.RDB, worker.Config{Queue: queue}, def)
	if got, err := testbed.For(f.Client(reader.Config{Queue: queue}), testbed.Remote(def)).Get(t.Context(), 3); got != 9 {
		t.Errorf("read %d, %v", got, err)
	}
	if keys := f.RDB.Keys(t.Context(), "asynq:{"+f.Prefix+"*").Val(); len(keys) > 0 {
		t.Errorf("the cache's Redis holds %v", keys)
	}
}
