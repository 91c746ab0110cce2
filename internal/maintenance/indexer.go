package maintenance

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// indexPeriod is how often an index is looked at.
	indexPeriod = 3 * time.Second
	// indexSlack is how many members an index may gain, beyond doubling, before it is pruned.
	indexSlack = 2000
)

// NeedsIndex reports whether the change feed may have to find a dataset's keys by some of their parts.
// For a ranking that may be none of them, since a commit can name a member and no board.
func NeedsIndex(ds *spec.Dataset) bool {
	return ds.Watched() && (len(ds.Key) > 1 || (len(ds.Key) == 1 && ds.Boards != nil))
}

// RunIndexer makes sure that a dataset's index of keys exists, and keeps it small. Sweeps
// and evictions take out the keys that they remove. The indexer takes out those that
// expired or were invalidated, as often as the dataset is swept, and whenever the
// index has doubled, which bounds the work for each load. It returns when ctx ends.
func RunIndexer(ctx context.Context, d *engine.Dataset) {
	var size int64
	var measured time.Time
	due := func(ctx context.Context, last envelope.Time) envelope.Time {
		state := d.State.State()
		if time.Since(measured) > indexPeriod || state.Index == "" {
			var err error
			if size, err = d.Index.Size(ctx); err == nil && size < 0 {
				err = d.State.StartIndex(ctx)
			}
			d.Reporter.Warn(ctx, "could not look after the index of keys", err)
			measured = time.Now()
		}
		if size > 2*state.IndexSize+indexSlack {
			return 0
		}
		return last.Add(sweepPeriod(d))
	}
	prune := func(ctx context.Context) (err error) {
		if err = d.Index.PruneAll(ctx); err == nil {
			size, err = d.Index.Size(ctx)
		}
		if err != nil {
			return err
		}
		return d.State.SetIndexSize(ctx, size)
	}
	task{name: fleet.Index, dataset: d, due: due, work: prune}.repeat(ctx)
}

// dropUnusedIndex removes the index of a dataset that is no longer watched.
func dropUnusedIndex(ctx context.Context, d *engine.Dataset) error {
	if state := d.State.State(); d.Def == nil || NeedsIndex(d.Def) || state.Index == "" || len(state.Refreshers) == 0 {
		return nil
	}
	if err := d.Index.Remove(ctx); err != nil {
		return err
	}
	return d.State.StopIndex(ctx)
}
