package load

import (
	"context"
	"errors"
	"strings"

	"github.com/everwarm/everwarm/internal/guard"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/store"
)

// ErrOutdated means that the fleet has another definition of the dataset, so this process's loads are not stored.
var ErrOutdated = errors.New("the fleet has another definition of the dataset")

// Outdated reports whether this process has a loader whose loads are not stored.
//
// Such a process loads only for its own reads, and still under a lease.
// Otherwise a load that began before its own could be stored afterwards, and
// its next read would go back to an older row.
func (l *Loader) Outdated() bool { return l.CanLoad() && !l.isOffline() && l.state.Outdated() }

// deliverUnstored ends an outdated batch's leases, and answers its flights. Live
// refreshers are asked for the same ids, so that later reads find them.
func (l *Loader) deliverUnstored(ctx context.Context, b *batch, flights []*flight, sealed []string) {
	l.release(b, flights, nil)
	if wanted := ids(flights); len(l.state.State().Refreshers) > 0 {
		l.conn.Tasks.Go(func() {
			l.reporter.Warn(ctx, "could not queue a job", l.Enqueue(ctx, wanted, true, queue.Options{Priority: queue.Background}))
		})
	}
	l.finish(flights, func(i int) Result { return Result{Raw: sealed[i], Unstored: true} })
}

// Where there is no refresher, an outdated reader leaves stale keys to the
// readers that have the current definition. Its message is the ids, with NUL between them.
func (l *Loader) rebuildChannel() string { return l.conn.DatasetKey(l.dataset.Name, "rebuilds") }

// AskReaders asks the readers that have the current definition to refresh ids.
func (l *Loader) AskReaders(ctx context.Context, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	return l.conn.Run(ctx, l.conn.Publish(l.rebuildChannel(), l.rebuildChannel(), strings.Join(ids, "\x00")))
}

// ServeReaders makes this process answer AskReaders.
func (l *Loader) ServeReaders(bus *notify.Bus) {
	bus.Subscribe(l.rebuildChannel(), func(message string) { l.submitIDs(&call{class: guard.Background}, strings.Split(message, "\x00")) }, nil)
}

// submitIDs submits the ids that another process has asked for, except those that are not valid.
func (l *Loader) submitIDs(c *call, ids []string) {
	requests := make([]Request, 0, len(ids))
	for _, id := range ids {
		if l.dataset.Key.IsID(id) {
			requests = append(requests, Request{ID: id, Seen: store.AnyStamp})
		}
	}
	if len(requests) > 0 {
		l.submit(c, requests)
	}
}
