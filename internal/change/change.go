// Package change is the one way to say that rows have changed. Concurrent
// callers share its round trip, and it repeats an invalidation that failed.
package change

import (
	"context"
	"errors"
	"slices"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
)

// Changer applies changes to one dataset. It is safe for concurrent use.
type Changer struct {
	conn    *redisconn.Conn
	state   *fleet.Dataset
	entries *store.Entries
	filter  *bloom.Filter
	boards  *board.Boards
	topic   *notify.Topic

	refreshes, invalidations *redisconn.Mergers[string, store.Marked]
	pending                  pendingInvalidations
}

// New returns the changer of a dataset. A process must have only one for each.
func New(conn *redisconn.Conn, state *fleet.Dataset, entries *store.Entries, filter *bloom.Filter, boards *board.Boards, topic *notify.Topic) *Changer {
	c := &Changer{conn: conn, state: state, entries: entries, filter: filter, boards: boards, topic: topic}
	c.pending.ids = memory.NewIDMap[uint64](conn.Memory.Backlog)
	mergers := func(mark store.Mark) *redisconn.Mergers[string, store.Marked] {
		return redisconn.NewMergers(conn, func(ctx context.Context, ids []string) ([]store.Marked, error) { return c.send(ctx, mark, ids) })
	}
	c.refreshes, c.invalidations = mergers(store.Refresh()), mergers(store.Invalidate())
	return c
}

// Invalidate removes ids from every cache. If Redis fails, this process stops
// serving them anyway, and removes them when Redis is back.
func (c *Changer) Invalidate(ctx context.Context, ids []string) ([]store.Marked, error) {
	marked, err := c.apply(ctx, store.Invalidate(), c.invalidations, ids)
	if err == nil {
		return marked, nil
	}
	if c.InvalidateLater(ids, c.conn.Clock.Now()) != nil {
		_ = c.state.InvalidateAll(ctx) // That takes no memory, and is repeated too if it fails.
	}
	return nil, err
}

// MarkStale makes the cached values of ids stale. It does not have them loaded.
func (c *Changer) MarkStale(ctx context.Context, ids []string) ([]store.Marked, error) {
	return c.apply(ctx, store.Refresh(), c.refreshes, ids)
}

// MarkChanged is MarkStale for a watched commit; see store.Commit.
func (c *Changer) MarkChanged(ctx context.Context, ids []string, commit store.Mark) ([]store.Marked, error) {
	return c.send(ctx, commit, ids)
}

func (c *Changer) apply(ctx context.Context, mark store.Mark, mergers *redisconn.Mergers[string, store.Marked], ids []string) ([]store.Marked, error) {
	// Ids of several masters go by themselves, so that a dead master fails no other caller.
	if len(ids) == 1 || (len(ids) > 0 && !c.conn.IsCluster()) {
		return mergers.For(c.entries.Key(ids[0])).Do(ctx, ids...)
	}
	return c.send(ctx, mark, ids)
}

func (c *Changer) send(ctx context.Context, mark store.Mark, ids []string) ([]store.Marked, error) {
	all := make([]store.Marked, 0, len(ids))
	for chunk := range slices.Chunk(ids, redisconn.MaxItems) {
		marked, err := c.sendChunk(ctx, mark, chunk)
		if err != nil {
			return nil, err
		}
		all = append(all, marked...)
	}
	if mark == store.Invalidate() && c.state.State().Ranking {
		_ = c.boards.Tidy(ctx, ids, true) // It only frees memory, which the next commit, build or sweep does too.
	}
	return all, nil
}

// sendChunk adds the ids to the filter, then marks their envelopes and running
// loads, then announces them. In any other order, a reader woken by the
// announcement could still be told that a new row is absent.
func (c *Changer) sendChunk(ctx context.Context, mark store.Mark, ids []string) ([]store.Marked, error) {
	if !c.conn.IsCluster() {
		var marked []store.Marked
		err := c.withFilterStep(ids, func(before *redisconn.Step) error {
			latest, err := c.entries.Mark(ctx, mark, ids, before)
			if marked == nil {
				marked = latest // only the first try sees what was cached
			}
			return err
		})
		return marked, err
	}
	// The filter's master may be down while the key's is not.
	addErr := c.conn.Run(ctx, c.filter.AddStep(ids))
	marked, err := c.entries.Mark(ctx, mark, ids, nil)
	return marked, errors.Join(c.unlessUnfiltered(ctx, addErr), err)
}

// AddToFilter adds ids to the filter, if there is one, and changes nothing else.
func (c *Changer) AddToFilter(ctx context.Context, ids []string) error {
	for chunk := range slices.Chunk(ids, redisconn.MaxItems) {
		if err := c.withFilterStep(chunk, func(step *redisconn.Step) error { return c.conn.Run(ctx, step) }); err != nil {
			return c.unlessUnfiltered(ctx, err)
		}
	}
	return nil
}

// unlessUnfiltered returns the error of adding to the filter, or nil if the dataset turns out to have none.
func (c *Changer) unlessUnfiltered(ctx context.Context, addErr error) error {
	if addErr != nil && c.conn.IsCluster() {
		if state, err := c.state.Poll(ctx); err == nil && !state.HasFilter() {
			return nil
		}
	}
	return addErr
}

// withFilterStep calls run with the step that adds ids to the filter. If this
// process knows of no filter, a cheaper step first makes sure that none is
// starting its first build. If one is, run is called a second time.
func (c *Changer) withFilterStep(ids []string, run func(*redisconn.Step) error) error {
	if c.state.State().FilterLabel == "" && !c.conn.IsCluster() {
		exists := c.filter.ExistsStep(ids)
		if err := run(exists); err != nil || exists.Count == 0 {
			return err
		}
	}
	return run(c.filter.AddStep(ids))
}
