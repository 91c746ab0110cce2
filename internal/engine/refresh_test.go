package engine_test

import (
	"testing"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func waitingJobs(t *testing.T, p *testbed.Process, priority queue.Priority) int {
	t.Helper()
	backlog, err := p.Jobs.Backlog(t.Context(), "sku", priority)
	must(t, err)
	return backlog.Waiting
}

func TestRebuildsAreLeftToARefresherIfThereIsOne(t *testing.T) {
	f, prices := servers.Fleet(t), testbed.NewPrices(t, 1)
	p := f.Process()
	d := p.Open(prices.Def())
	_, err := d.Refresh(t.Context(), queue.Urgent, []string{"1"})
	must(t, err)
	sandboxtest.Eventually(t, "this process to load it", func() bool { return f.Raw("sku:1") != "" })
	testbed.Equal(t, "jobs with no refresher", waitingJobs(t, p, queue.Urgent), 0)

	d.State.Register(d.Def, "") // it stands for one that is too busy to take jobs
	_, err = d.State.Poll(t.Context())
	must(t, err)
	_, err = d.Refresh(t.Context(), queue.Urgent, []string{"1"})
	must(t, err)
	testbed.Equal(t, "jobs with a refresher", waitingJobs(t, p, queue.Urgent), 1)
	testbed.Equal(t, "the value is marked", f.Header("sku:1").Marked, true)

	for _, version := range []envelope.Time{1, 1, 2} {
		var seen engine.Seen
		seen.Add("1", version)
		must(t, d.RefreshStale(t.Context(), seen))
	}
	testbed.Equal(t, "jobs for two stale versions", waitingJobs(t, p, queue.Background), 2)
}

func TestACommitLoadsNoKeyThatIsNotCached(t *testing.T) {
	f, prices := servers.Fleet(t), testbed.NewPrices(t, 2)
	f.Worker(prices.Def())
	d := f.Process().Open(prices.Def())
	testbed.Load(t, d, "2")
	_, err := d.State.Poll(t.Context())
	must(t, err)
	must(t, d.MarkChanged(t.Context(), []string{"1", "2"}, 0))
	sandboxtest.Eventually(t, "the cached key's load", func() bool { return prices.Loads(2) == 2 })
	testbed.Equal(t, "the other's loads", prices.Loads(1), 0)
}

func TestReloadSaysWhatChanged(t *testing.T) {
	f, prices := servers.Fleet(t), testbed.NewPrices(t, 4)
	d := f.Process().Open(prices.Def())
	testbed.Load(t, d, "1", "2", "3")
	prices.Set(2, 50)
	prices.Delete(3)
	outcomes, err := d.Reload(t.Context(), queue.Urgent, testbed.IDs(1, 4))
	must(t, err)
	testbed.Equal(t, "the outcomes", outcomes, []engine.Outcome{{}, {Changed: true}, {Changed: true, Absent: true}, {Changed: true}})
}
