package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/postgres"
)

const oneRow, hundredRows = "µs for 1 row", "µs for 100 rows"

func triggerRows() []row {
	const none, one, twenty = "no trigger", "1 dataset", "20 datasets"
	return []row{{
		name: "triggers", title: "An UPDATE of a watched table, from one connection", group: wide, rounds: 3, postgres: true,
		contestants: []contestant{
			{none, floor, triggerCost(func(*trial, *pgxpool.Pool) {})},
			{one, ours, triggerCost(watchedBy(1))},
			{twenty, ours, triggerCost(watchedBy(20))},
		},
		targets: []target{atMost(one, oneRow, 2.5).times(none), atMost(twenty, oneRow, 2.5).times(none)},
	}}
}

func watchedBy(n int) func(*trial, *pgxpool.Pool) {
	return func(t *trial, db *pgxpool.Pool) {
		check(seal.Open(must(postgres.NewFeed(db, ""))).Install(t.ctx, mapped(datasetNames(n), func(name string) *spec.Dataset {
			return &spec.Dataset{
				Def: spec.Def{
					Name: name, WatchAll: true,
					Query: "select name, price from skus where id = key.id",
				},
				Key: cachekey.Shape{{Name: "id", Type: cachekey.Int}},
			}
		})))
	}
}

func triggerCost(install func(*trial, *pgxpool.Pool)) func(*trial) {
	return func(t *trial) {
		const rows = 20_000
		db := must(postgres.Open(t.ctx, t.PostgresURL, 1))
		t.cleanup(db.Close)
		must(db.Exec(t.ctx, "create table skus (id bigint primary key, name text, price numeric(8,2), added timestamptz default now())"))
		must(db.Exec(t.ctx, fmt.Sprintf("insert into skus select id, 'kettle', 1 from generate_series(0, %d) id; analyze skus", rows)))
		install(t, db)
		measure := func(figure string, update func(id int)) {
			start, writes := time.Now(), 0.0
			for ; time.Since(start) < t.Duration; writes++ {
				update(rand.IntN(rows - 100))
			}
			t.report(figure, time.Since(start).Seconds()*1e6/writes)
		}
		measure(oneRow, func(id int) { must(db.Exec(t.ctx, "update skus set price = price + 1 where id = $1", id)) })
		measure(hundredRows, func(id int) {
			must(db.Exec(t.ctx, "update skus set price = price + 1 where id between $1 and $1 + 99", id))
		})
	}
}
