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

// wrap returns a loader whose builds go through the hook. Its moves of members do not.
func (around aroundBuild) wrap(loader dataset.BoardLoader) (wrapped dataset.BoardLoader) {
	bind := seal.Open(&loader).(spec.BoardSource)
	seal.Put[any](&wrapped, spec.BoardSource(func(d *spec.Dataset) {
		bind(d)
		prepare := d.Boards.Prepare
		d.Boards.Prepare = func(ctx context.Context) (spec.BoardQuery, error) {
			query, err := prepare(ctx)
			return hookedQuery{query, around}, err
		}
	}))
	return wrapped
}

type hookedQuery struct {
	spec.BoardQuery
	around aroundBuild
}

func (q hookedQuery) Boards(ctx context.Context, ids []string, timeout time.Duration, add func(int, spec.Row) error) error {
	return q.around(ctx, ids, func() error { return q.BoardQuery.Boards(ctx, ids, timeout, add) })
}
