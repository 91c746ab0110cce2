package maintenance_test

import (
	"context"
	"testing"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
)

func TestSchedulersQueueEachTickOnce(t *testing.T) {
	f := servers.Fleet(t)
	def := testbed.NewPrices(t, 1200).Def()
	def.Schedule = "@every 1h"
	// Each has polled before any runs, so all three find the tick due.
	var schedulers []*engine.Dataset
	for range 3 {
		p := f.Process()
		schedulers = append(schedulers, p.Open(def))
	}
	for _, s := range schedulers {
		run(t, func(ctx context.Context) { maintenance.RunScheduler(ctx, s) })
	}
	for _, s := range schedulers {
		sandboxtest.Eventually(t, "the scheduler to learn of the run", func() bool { return s.State.State().Done[fleet.Schedule] != 0 })
	}
	backlog, err := f.Process().Jobs.Backlog(t.Context(), "sku", queue.Background)
	must(t, err)
	testbed.Equal(t, "the jobs for 1,200 keys", backlog.Waiting, 3)
}
