package postgres

import (
	"context"
	"errors"
	"iter"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Load makes a dataset.Def's Load from a query for the one row of one key.
// The query names a struct's fields in snake case, as in key.game_id for
// GameID, and any other key as key.id. V is a struct, a map or a
// json.RawMessage for the row, or else the type of its only column.
func Load[K comparable, V any](db *pgxpool.Pool, query string) func(context.Context, []K) (map[K]V, error) {
	return typedLoad[K](db, query, dataset.One, func(rows []V) V { return rows[0] })
}

// LoadMany is Load for a query that returns a list of rows. The list keeps the
// query's order, and is empty for a key that has no rows.
func LoadMany[K comparable, Row any](db *pgxpool.Pool, query string) func(context.Context, []K) (map[K][]Row, error) {
	return typedLoad[K](db, query, dataset.Many, func(rows []Row) []Row { return rows })
}

// LoadBoard makes a dataset.Ranking's Load from a query for all rows of one board, in any
// order. The query names the key as for Load.
func LoadBoard(db *pgxpool.Pool, query string) dataset.BoardLoader {
	return pgsql.BoardLoader(db, query)
}

// typedLoad returns a loader that makes each key's value from its rows with valueOf.
func typedLoad[K comparable, Row, V any](
	db *pgxpool.Pool, query string, count dataset.Rows, valueOf func([]Row) V,
) func(context.Context, []K) (map[K]V, error) {
	keyCodec, keyErr := cachekey.NewCodec[K]()
	rowCodec, rowErr := codec.New[Row]()
	load := pgsql.RowLoader(pgsql.SQL{Key: keyCodec.Shape, Rows: count, Query: query}, db, rowCodec)
	return func(ctx context.Context, keys []K) (map[K]V, error) {
		if err := errors.Join(keyErr, rowErr); err != nil {
			return nil, err
		}
		failed := dataset.KeyErrors[K]{}
		ids, asked := make([]string, 0, len(keys)), make([]K, 0, len(keys))
		for _, key := range keys {
			if id, err := keyCodec.ID(key); err != nil {
				failed[key] = err
			} else {
				ids, asked = append(ids, id), append(asked, key)
			}
		}
		found, err := load(ctx, ids)
		partial, ok := errors.AsType[dataset.KeyErrors[string]](err)
		if err != nil && !ok {
			return nil, err
		}
		values := make(map[K]V, len(ids))
		for i, id := range ids {
			if err := partial[id]; err != nil {
				failed[asked[i]] = err
			} else if rows, ok := found[id]; ok {
				values[asked[i]] = valueOf(rows)
			} else if count == dataset.Many {
				values[asked[i]] = valueOf([]Row{})
			}
		}
		if len(failed) > 0 {
			return values, failed
		}
		return values, nil
	}
}

// Keys makes a dataset.Def's Keys from a query with one column for each part
// of the key. Rows that K cannot hold are left out. The rows are streamed, over
// a connection that is held until the loop ends.
func Keys[K comparable](db *pgxpool.Pool, query string) func(context.Context) iter.Seq2[K, error] {
	keyCodec, codecErr := cachekey.NewCodec[K]()
	return func(ctx context.Context) iter.Seq2[K, error] {
		return func(yield func(K, error) bool) {
			var none K
			if codecErr != nil {
				yield(none, codecErr)
				return
			}
			for id, err := range (pgsql.SQL{Key: keyCodec.Shape, Keys: query}).IDs(ctx, db) {
				if err != nil {
					yield(none, err)
					return
				}
				if key, err := keyCodec.Parse(id); err == nil && !yield(key, nil) {
					return
				}
			}
		}
	}
}
