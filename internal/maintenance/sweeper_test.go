package maintenance_test

import (
	"errors"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/jobs"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func shortLived(prices *testbed.Prices, name string) dataset.Def[int64, int64] {
	def := prices.Def()
	def.Name, def.TTL, def.MaxStale, def.Retain = name, time.Second, time.Second, time.Second
	return def
}

func TestASweepDropsInvalidatedEntriesAndKeepsTheOthers(t *testing.T) {
	f := servers.Fleet(t)
	p := f.Process()
	d := p.Open(testbed.NewPrices(t, 2).Def())
	testbed.Load(t, d, "1")
	must(t, d.State.InvalidateAll(t.Context()))
	testbed.Load(t, d, "2")
	time.Sleep(200 * time.Millisecond) // a value that has only just been loaded is always kept
	sweeper := &maintenance.Sweeper{Process: p.Process}
	sweeper.Add(d, func() bool { return true })
	run(t, sweeper.Run)
	sandboxtest.Eventually(t, "a sweep", func() bool { return d.State.State().Done[fleet.Sweep] != 0 })
	testbed.Equal(t, "the keys", f.Keys("sku:*"), []string{"sku:2"})
	testbed.Equal(t, "the keys counted", p.Counts.Of(dataset.KeySwept), 1)
}

func TestADatasetIsRetiredOnceNothingServesOrReadsIt(t *testing.T) {
	f, prices := servers.Fleet(t), testbed.NewPrices(t, 3)
	old := shortLived(prices, "old")
	old.Bloom, old.Hot.IDs, old.Hot.Copies = &dataset.Bloom{WritesAnnounced: true}, []int64{1}, 2
	w := f.Worker(old)
	must(t, w.RebuildFilter(t.Context(), "old"))
	client := f.Client(reader.Config{})
	_, err := testbed.For(client, testbed.Remote(old)).GetMany(t.Context(), testbed.Span(1, 3))
	must(t, errors.Join(err, client.Close()))
	sandboxtest.Eventually(t, "the dataset to be listed", func() bool { return f.RDB.SIsMember(t.Context(), f.Prefix+"everwarm:datasets", "old").Val() })
	w.Stop()
	must(t, f.Process().Named("old").State.StartIndex(t.Context()))

	// More jobs wait than are removed at once, one is delayed, and a worker has died with another.
	queues, job := f.Process().Jobs, jobs.Refresh{Dataset: "old", IDs: []string{"1"}}
	for range redisconn.MaxItems + 2 {
		must(t, queues.Enqueue(t.Context(), job, queue.Options{Priority: queue.Urgent}))
	}
	must(t, queues.Enqueue(t.Context(), job, queue.Options{Priority: queue.Background, Delay: time.Hour}))
	urgent := "asynq:{" + job.Queue(f.Prefix, "urgent") + "}:"
	must(t, f.RDB.RPopLPush(t.Context(), urgent+"pending", urgent+"active").Err())

	// Neither another refresher's dataset nor that of a reader with a loader is abandoned.
	for name, join := range map[string]func(*fleet.Dataset, *spec.Dataset){
		"served": func(d *fleet.Dataset, def *spec.Dataset) { d.Register(def, "") },
		"loaded": (*fleet.Dataset).FollowAsLoader,
	} {
		d := f.Process().Open(shortLived(prices, name))
		join(d.State, d.Def)
		must(t, f.RDB.SAdd(t.Context(), f.Prefix+"everwarm:datasets", name).Err())
	}

	run(t, (&maintenance.Sweeper{Process: f.Process().Process, Retires: true}).Run)
	sandboxtest.Eventually(t, "all of it to go", func() bool { return len(f.Keys("*old[:}]*")) == 0 })
	left, err := f.RDB.Keys(t.Context(), "asynq:{"+f.Prefix+"everwarm:old:*").Result()
	must(t, err)
	testbed.Equal(t, "the keys of its queues", len(left), 0)
	for _, name := range []string{"served", "loaded"} {
		testbed.Equal(t, name+" is listed", f.RDB.SIsMember(t.Context(), f.Prefix+"everwarm:datasets", name).Val(), true)
	}
}
