package reader

import (
	"context"
	"slices"

	"github.com/everwarm/everwarm/internal/maintenance"
)

// warnIfUnserved logs, once, that a change went to a dataset which nothing has
// ever loaded. Such a change succeeds, so a mistyped name would go unnoticed.
func (r *Reader[K, V]) warnIfUnserved(ctx context.Context) {
	if r.fake != nil {
		return
	}
	state := r.data.State.State()
	if state.KeyKnown || state.ServedAt != 0 || r.data.Loader.CanLoad() || r.data.State.PollErr() != nil {
		return
	}
	if _, warned := r.client.unserved.LoadOrStore(r.name, true); warned {
		return
	}
	served, _ := maintenance.Served(ctx, r.client.process.Conn) // The warning is of use without them.
	if !slices.Contains(served, r.name) {
		r.data.Reporter.Log.Warn("no refresher has ever served this dataset; check its name and the prefix", "served", served)
	}
}
