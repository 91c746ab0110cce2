package everwarmtest

import (
	"testing"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/fake"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// Ranking sets the boards that a client's readers of one ranking get. Every board starts empty.
type Ranking[K, M comparable, V any] struct {
	boards  *Dataset[K, V]
	members cachekey.Codec[M]
}

// ForRanking is For for a ranking. It takes the types that ranking.For does.
func ForRanking[K, M comparable, V any](t testing.TB, client *reader.Client, def dataset.Def[K, V]) *Ranking[K, M, V] {
	t.Helper()
	members, err := board.MemberCodec[M]()
	if err != nil {
		t.Fatalf("everwarmtest: dataset %q: %v", def.Name, err)
	}
	return &Ranking[K, M, V]{open(t, client, def, true), members}
}

// Set puts a member's row on a board, or moves it, and ends the board's failure. The score stands for the
// ranking's order, which only the refreshers may know: the highest comes first, and equal scores share a rank.
func (r *Ranking[K, M, V]) Set(key K, member M, score float64, row V) {
	r.boards.t.Helper()
	payload := r.boards.encode(row)
	r.edit(key, member, func(list *board.List, member string) { list.Set(member, score, payload) })
}

// Delete takes a member off a board, and ends the board's failure.
func (r *Ranking[K, M, V]) Delete(key K, member M) {
	r.boards.t.Helper()
	r.edit(key, member, (*board.List).Delete)
}

// Fail is as for a Dataset.
func (r *Ranking[K, M, V]) Fail(key K, err error) {
	r.boards.t.Helper()
	r.boards.Fail(key, err)
}

// FailAll is as for a Dataset.
func (r *Ranking[K, M, V]) FailAll(err error) { r.boards.FailAll(err) }

// FailChanges is as for a Dataset.
func (r *Ranking[K, M, V]) FailChanges(err error) { r.boards.FailChanges(err) }

// Refreshed is as for a Dataset.
func (r *Ranking[K, M, V]) Refreshed(key K) bool {
	r.boards.t.Helper()
	return r.boards.Refreshed(key)
}

// Invalidated is as for a Dataset.
func (r *Ranking[K, M, V]) Invalidated(key K) bool {
	r.boards.t.Helper()
	return r.boards.Invalidated(key)
}

func (r *Ranking[K, M, V]) edit(key K, member M, edit func(list *board.List, member string)) {
	r.boards.t.Helper()
	if id, err := r.members.ID(member); r.boards.check(err) {
		r.boards.edit(key, func(k *fake.Key) {
			k.Board.Member, k.Failure = r.members.Shape[0].Type, nil
			edit(&k.Board, r.members.Shape.Format(id))
		})
	}
}
