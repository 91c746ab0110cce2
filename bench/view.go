package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// A query defines a dataset whose value is a list of rows.
type query struct {
	name string
	ids  int // its keys are the ids below this; with noKey it has one value, which is read as id 0
	sql  string
}

const noKey = 0

// watch starts a refresher that watches the queries' tables, and returns when its feed works.
func (t *trial) watch(queries ...query) {
	t.refresherFor(mapped(queries, query.watched), "127.0.0.1:0").start()
	for _, q := range queries {
		t.awaitFeedOf(q.name)
	}
}

func (q query) watched() yamlDataset {
	settings := fmt.Sprintf("query: %q, rows: many, watch: true, ttl: 1h", q.sql)
	if q.ids != noKey {
		settings = integerKey + settings
	}
	return yamlDataset{q.name, settings}
}

// A view is a dataset of a site. Row has a field for each column of its query.
type view[Row any] struct {
	query
	get func(ctx context.Context, id int64) ([]Row, error) // set by one of the use methods
}

// anyView is a view, whatever its rows.
type anyView interface {
	definition() query
	useDatabase(database)
	useSturdyc(database)
	useEverwarm(*trial, *reader.Client)
}

func newView[Row any](name string, ids int, sql string) *view[Row] {
	return &view[Row]{query: query{name, ids, sql}}
}

func (v *view[Row]) definition() query { return v.query }

// read returns the rows of an id, which the caller must not change.
func (v *view[Row]) read(by *visitor, id int64) []Row { return must(v.get(by.ctx, id)) }

// useDatabase makes each read run the query, as a prepared statement.
func (v *view[Row]) useDatabase(db database) {
	sql := strings.ReplaceAll(v.sql, "key.id", "$1::bigint")
	v.get = func(ctx context.Context, id int64) ([]Row, error) {
		var args []any
		if v.ids != noKey {
			args = []any{id}
		}
		rows, _ := db.Query(ctx, sql, args...) // The rows also hold the error.
		return pgx.CollectRows(rows, pgx.RowToStructByName[Row])
	}
}

// useSturdyc keeps values for a second, in this process alone. Its keys are ready-made, its callers
// share values and loads, and nothing is evicted. Early refreshes are off, since they add queries and no pages.
func (v *view[Row]) useSturdyc(db database) {
	v.useDatabase(db)
	load, keys := v.get, mapped(sequence(max(v.ids, 1)), formatID)
	c := roomySturdyc[[]Row](v.ids, time.Second)
	v.get = func(ctx context.Context, id int64) ([]Row, error) {
		return c.GetOrFetch(ctx, keys[id], func(ctx context.Context) ([]Row, error) { return load(ctx, id) })
	}
}

// useEverwarm reads what a refresher loads, and has every key cached first.
func (v *view[Row]) useEverwarm(t *trial, client *reader.Client) {
	if v.ids == noKey {
		r := must(reader.For(client, dataset.Def[struct{}, []Row]{Name: v.name}))
		v.get = func(ctx context.Context, _ int64) ([]Row, error) { return r.Get(ctx, struct{}{}) }
		must(v.get(t.ctx, 0))
		return
	}
	r := must(reader.For(client, dataset.Def[int64, []Row]{Name: v.name}))
	v.get = r.Get
	for ids := range slices.Chunk(sequence(v.ids), 4*cachekey.MaxBatch) {
		must(r.GetMany(t.ctx, ids))
	}
}
