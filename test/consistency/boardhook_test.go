package consistency

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/testbed/boardhook"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// aroundBuild stands between a build and its query, which it runs by calling query. When that
// returns, the successor has the first pieces of a large board, and the last piece is still to be sent.
type aroundBuild func(ctx context.Context, ids []string, query func() error) error

// withHook returns a ranking whose builds go through the hook. Its moves of members do not.
func withHook[V any](def dataset.Def[uint32, V], around aroundBuild) dataset.Def[uint32, V] {
	return boardhook.Wrap(def, func(query spec.BoardQuery) spec.BoardQuery { return hookedQuery{query, around} })
}

type hookedQuery struct {
	spec.BoardQuery
	around aroundBuild
}

func (q hookedQuery) Boards(ctx context.Context, ids []string, timeout time.Duration, add func(int, spec.Row) error) error {
	return q.around(ctx, ids, func() error { return q.BoardQuery.Boards(ctx, ids, timeout, add) })
}
