package reader

import (
	"cmp"
	"context"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/fake"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// MakeFake makes a zero Client answer from memory, with no connection and no goroutine. It is for package everwarmtest.
func (clientParts) MakeFake(c *Client) {
	c.fake = new(fake.Cache)
	seal.Put(c, clientParts{Fake: c.fake, client: c})
}

// fromFake answers a read from what a test has set.
func (r *Reader[K, V]) fromFake(ctx context.Context, key K) answer[V] {
	id, keyErr := r.keys.ID(key)
	payload, stale, err := r.fake.Get(ctx, id, load.LatestOf(ctx) != nil)
	e := &entry[V]{err: ErrNotFound}
	if err = cmp.Or(r.checkKey(), keyErr, err); err == nil && payload != "" {
		e.value, err = r.values.Decode(payload)
		e.err = nil
	}
	if err != nil {
		return r.failure(ctx, key, id, classify(err))
	}
	return answer[V]{entry: e, source: FromRedis, unconfirmed: stale}
}

// askFake answers a question from the boards that a test has set.
func (r *boardReader) askFake(ctx context.Context, id string, q board.Question) (board.Result, error) {
	found, err := r.fake.Ask(ctx, id, q)
	result := board.Result{Size: found.Size, Source: dataset.ReadRedis}
	if err = cmp.Or(r.checkKey(), err); err == nil {
		result.Rows, _, err = r.decode(&found)
	}
	if err != nil {
		return board.Result{}, r.readError(id, classify(err))
	}
	return result, nil
}
