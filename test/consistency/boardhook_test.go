package consistency

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// aroundBuild stands between a build and its query, which it runs by calling query. When that
// returns, the successor has the first pieces of a large board, and the last piece is still to be sent.
type aroundBuild func(ctx context.Context, ids []string, query func() error) error

// withHook returns a ranking whose builds go through the hook. Its moves of members do not.
func withHook[V any](def dataset.Def[uint32, V], around aroundBuild) dataset.Def[uint32, V] {
	addLoader := seal.Open(&def).(func(*dataset.Def[uint32, V]) error)
	seal.Put[any](&def, func(def *dataset.Def[uint32, V]) error {
		err := addLoader(def)
		bind := seal.Open(def).(spec.Binder)
		seal.Put[any](def, spec.Binder(func(d *spec.Dataset) {
			bind(d)
			source := d.BoardSource
			d.BoardSource = func(ranking *spec.Ranking) func(context.Context) (spec.BoardQuery, error) {
				prepare := source(ranking)
				return func(ctx context.Context) (spec.BoardQuery, error) {
					query, err := prepare(ctx)
					return hookedQuery{query, around}, err
				}
			}
		}))
		return err
	})
	return def
}

type hookedQuery struct {
	spec.BoardQuery
	around aroundBuild
}

func (q hookedQuery) Boards(ctx context.Context, ids []string, timeout time.Duration, add func(int, spec.Row) error) error {
	return q.around(ctx, ids, func() error { return q.BoardQuery.Boards(ctx, ids, timeout, add) })
}
