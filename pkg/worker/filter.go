package worker

import (
	"context"
	"errors"
	"slices"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/spec"
)

// filterLabel returns the label of a filter whose build starts now. If the
// dataset's SQL shows that a filter could hide a row, it removes any and fails.
func filterLabel(ctx context.Context, f *feed.Feed, d *engine.Dataset) (label string, err error) {
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	var name string
	if d.Def.Watched() {
		name, err = feed.FilterName(ctx, f, d.Def)
	} else if err = feed.CheckUnwatchedFilter(ctx, f, d.Def); errors.Is(err, feed.ErrUnsafeFilter) {
		err = errors.Join(err, d.Filter.Remove(ctx))
	}
	return maintenance.FilterLabel(d.Def, name), err
}

// withoutUnsafeFilters returns the worker's datasets, with the Bloom filter turned off
// in each unwatched one where it could hide a row. If Postgres is down, the filter
// stays on, and its next build makes this check.
func (w *Worker) withoutUnsafeFilters(ctx context.Context, process *engine.Process) []*spec.Dataset {
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	datasets := slices.Clone(w.datasets)
	for i, ds := range datasets {
		if err := feed.CheckUnwatchedFilter(ctx, w.feed, ds); errors.Is(err, feed.ErrUnsafeFilter) {
			process.Log.Warn("the Bloom filter could hide a row", "dataset", ds.Name, "error", err)
			unfiltered := *ds
			unfiltered.Bloom, datasets[i] = nil, &unfiltered
		}
	}
	return datasets
}
