// Package ranking reads leaderboards: pages, ranks, the members around one, and friends.
//
// A ranking is a dataset whose every key is a board. Its query returns a row for each member, and
// the cache keeps those in order as commits change them. docs/rankings.md is its manual.
package ranking

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// Reader reads the boards of one ranking, which have keys of type K, members of type M and rows of type V.
// It is safe for concurrent use, and lives as long as its client: make it once, not for each request.
//
// Its errors are those of package reader. A context from reader.Latest works as it does there.
type Reader[K, M comparable, V any] struct {
	keys      cachekey.Codec[K]
	members   cachekey.Codec[M]
	values    *codec.Codec[V]
	shared    bool
	envelopes *reader.Reader[string, board.Info]
	read      board.Read
}

// Answer is some rows of a board, all from one moment.
type Answer[V any] struct {
	// Size is how many members the whole board has.
	Size int `json:"size"`
	// Rows are in the board's order. They are the caller's own copy, unless the dataset is Shared.
	Rows []Row[V] `json:"rows"`

	// Stale and Source are as in a reader.Entry.
	Stale  bool          `json:"-"`
	Source reader.Source `json:"-"`
	// Age is the time since the board was last built as a whole. Commits may have moved its members since.
	Age time.Duration `json:"-"`
}

// Row is one member's row, with its rank.
type Row[V any] struct {
	// Rank is 1 plus the number of members that come before it in the order. Members that tie share a rank.
	Rank  int `json:"rank"`
	Value V   `json:"value"`
}

// For returns the reader of a ranking, as in For[Game, int64](client, dataset.Def[Game, Score]{Name: "scores"}).
// M is an integer, a string or a UUID. It waits and fails as reader.For does.
func For[K, M comparable, V any](client *reader.Client, def dataset.Def[K, V]) (*Reader[K, M, V], error) {
	r := &Reader[K, M, V]{shared: def.Shared}
	if err := r.plan(def); err != nil {
		return nil, fmt.Errorf("dataset %q: %w", def.Name, err)
	}
	var err error
	r.envelopes, r.read, err = seal.Open(client).ForBoards(def, r.decode)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// plan works out how the three types are converted.
func (r *Reader[K, M, V]) plan(def dataset.Def[K, V]) (err error) {
	if def.Fallback != nil {
		return setting.Refuse("Fallback", "has no effect on a ranking")
	}
	if r.members, err = board.MemberCodec[M](); err != nil {
		return err
	}
	if r.keys, err = cachekey.NewCodec[K](); err != nil {
		return err
	}
	r.values, err = codec.New[V]()
	return err
}

// Page returns up to limit rows, after the first offset. The limit is at most 1,000.
func (r *Reader[K, M, V]) Page(ctx context.Context, key K, offset, limit int) (Answer[V], error) {
	q, err := board.Page(offset, limit)
	return r.ask(ctx, key, q, err)
}

// Rank returns the one row of a member. It returns reader.ErrNotFound itself, beside
// an answer with the board's size, if the board does not have that member.
func (r *Reader[K, M, V]) Rank(ctx context.Context, key K, member M) (Answer[V], error) {
	answer, err := r.Among(ctx, key, []M{member})
	if err == nil && len(answer.Rows) == 0 {
		err = reader.ErrNotFound
	}
	return answer, err
}

// Around returns the row of a member, and up to n on each side of it. n is at most 499.
// There are no rows if the board does not have that member.
func (r *Reader[K, M, V]) Around(ctx context.Context, key K, member M, n int) (Answer[V], error) {
	text, err := r.text(member)
	if err != nil {
		return failed[V](), err
	}
	q, err := board.Around(text, n)
	return r.ask(ctx, key, q, err)
}

// Among returns the rows of up to 1,000 members, with their ranks on the whole board. It leaves out those that the board does not have.
func (r *Reader[K, M, V]) Among(ctx context.Context, key K, members []M) (Answer[V], error) {
	texts := make([]string, len(members))
	for i, member := range members {
		var err error
		if texts[i], err = r.text(member); err != nil {
			return failed[V](), err
		}
	}
	q, err := board.Among(texts...)
	return r.ask(ctx, key, q, err)
}

func (r *Reader[K, M, V]) text(member M) (string, error) {
	id, err := r.members.ID(member)
	if err != nil {
		return "", fmt.Errorf("member: %w", err)
	}
	return r.members.Shape.Format(id), nil
}

// ask answers a question, unless it has been refused.
func (r *Reader[K, M, V]) ask(ctx context.Context, key K, q board.Question, refusal error) (Answer[V], error) {
	if refusal != nil {
		return failed[V](), fmt.Errorf("%w: %w", reader.ErrBadKey, refusal)
	}
	id, err := r.keys.ID(key)
	if err != nil {
		return failed[V](), err
	}
	result, err := r.read(ctx, id, q)
	if err != nil {
		return failed[V](), err
	}
	rows := result.Rows.([]Row[V])
	if result.Shared && !r.shared {
		rows = r.clone(rows)
	}
	return Answer[V]{Size: result.Size, Rows: rows, Stale: result.Stale, Source: reader.Source(result.Source), Age: result.Age}, nil
}

// failed returns the answer that goes with an error. The zero Source would be the local cache.
func failed[V any]() Answer[V] { return Answer[V]{Source: reader.Source(dataset.ReadFailed)} }

func (r *Reader[K, M, V]) decode(answer *board.Answer) (any, int, error) {
	rows, bytes := make([]Row[V], len(answer.Rows)), 0
	for i, row := range answer.Rows {
		payload := answer.Value(row)
		value, err := r.values.Decode(payload)
		if err != nil {
			return nil, 0, err
		}
		rows[i] = Row[V]{row.Rank, value}
		bytes += r.values.Size(&rows[i].Value, len(payload))
	}
	return rows, bytes, nil
}

func (r *Reader[K, M, V]) clone(rows []Row[V]) []Row[V] {
	rows = slices.Clone(rows)
	for i := 0; i < len(rows) && !r.values.Flat(); i++ {
		rows[i].Value = r.values.Clone(&rows[i].Value)
	}
	return rows
}
