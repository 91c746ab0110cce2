package postgres

import (
	"context"
	"errors"
	"iter"
	"reflect"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Define makes a whole dataset from its SQL. The Def that it returns loads from db with its
// Query, and lists its keys with its KeysQuery, if it has one. The same text tells the change feed
// what to watch. The fleet moves to a new definition when that text or V's fields change, so it
// needs no Version. It does no I/O.
//
// Query selects the rows of one key. It names a struct's fields in snake case, as in key.game_id
// for GameID, and any other key as key.id. A row fills a struct, a map or a json.RawMessage, or
// else the type of its only column. V is that row, or with Rows: dataset.Many a slice of them
// in the query's order. With a Ranking, Query selects all rows of one board, in any order.
func Define[K comparable, V any](db *pgxpool.Pool, def dataset.Def[K, V]) dataset.Def[K, V] {
	seal.Put[any](&def, func(def *dataset.Def[K, V]) error {
		sql := pgsql.SQL{Rows: def.Rows, Query: def.Query, Keys: def.KeysQuery}
		switch {
		case def.Query == "":
			return setting.Refuse("Query", "is missing; postgres.Define loads the dataset with it")
		case def.Load != nil:
			return setting.Refuse("Load", "has no effect with postgres.Define, which runs Query; leave one of them out")
		case def.Keys != nil && def.KeysQuery != "":
			return setting.Refuse("Keys", "has no effect with postgres.Define, which runs KeysQuery; leave one of them out")
		case def.Ranking == nil: // A board stores every column, but a value only what a V holds.
			rows, err := codec.NewRows[V](def.Rows == dataset.Many)
			if err != nil {
				return err
			}
			def.Load, sql.CheckColumns = typedLoad[K, V](db, def.Query, def.Rows), rows.CheckColumns
			def.Version += " " + codec.Shape(reflect.TypeFor[V]())
		}
		seal.Put[any](def, spec.Binder(func(d *spec.Dataset) {
			typed := d.Load // Bind replaces it with one that knows no Go type.
			sql.Key = d.Key
			sql.Bind(db, d)
			d.Load = typed
		}))
		return nil
	})
	return def
}

// Load makes a loader from a query for the one row of one key, which is written as for Define.
// It is for a Load of your own to call. A dataset that is only SQL needs just Define.
func Load[K comparable, V any](db *pgxpool.Pool, query string) func(context.Context, []K) (map[K]V, error) {
	return typedLoad[K, V](db, query, dataset.One)
}

// LoadMany is Load for a query that returns a list of rows. The list keeps the
// query's order, and is empty for a key that has no rows.
func LoadMany[K comparable, Row any](db *pgxpool.Pool, query string) func(context.Context, []K) (map[K][]Row, error) {
	return typedLoad[K, []Row](db, query, dataset.Many)
}

func typedLoad[K comparable, V any](db *pgxpool.Pool, query string, count dataset.Rows) func(context.Context, []K) (map[K]V, error) {
	keyCodec, keyErr := cachekey.NewCodec[K]()
	rows, rowErr := codec.NewRows[V](count == dataset.Many)
	load := pgsql.RowLoader(pgsql.SQL{Key: keyCodec.Shape, Rows: count, Query: query}, db, rows)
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
			} else if value, ok := found[id]; ok {
				values[asked[i]] = value
			} else if count == dataset.Many {
				values[asked[i]] = rows.Empty()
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
