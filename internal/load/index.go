package load

import (
	"context"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
)

// indexing puts a batch's ids in the dataset's index of keys, if it has one.
// That must happen after their leases are taken, and before their query.
type indexing struct {
	// step goes after the one that takes the leases. It is nil on a cluster,
	// which keeps no order, and if this process knows of no index.
	step  *redisconn.Step
	index string // the one that step adds to
}

func (l *Loader) beginIndexing(token string, flights []*flight) indexing {
	known := l.state.State().Index
	if known == "" || token == "" || l.conn.IsCluster() {
		return indexing{}
	}
	return indexing{l.index.AddStep(ids(flights)), known}
}

// finishIndexing takes a round trip of its own only if the step has not done the work.
func (l *Loader) finishIndexing(ctx context.Context, begun indexing, index string, flights []*flight, leases []store.Lease) error {
	if index == "" || index == begun.index {
		return nil
	}
	var won []string
	for i, f := range flights {
		if leases[i].Status == store.Won {
			won = append(won, f.id)
		}
	}
	_, err := l.index.Add(ctx, won)
	return err
}
