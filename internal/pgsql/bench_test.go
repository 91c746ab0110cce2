package pgsql_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func BenchmarkLoad(b *testing.B) {
	db := database(b, `create table t (id int primary key, name text, price numeric, at timestamptz);
		insert into t select n, 'name ' || n, n / 100.0, now() from generate_series(0, 99999) as n; analyze t`)
	d := bind(db, pgsql.SQL{Key: intKey, Query: "select * from t where id = key.id"})
	for _, size := range []int{1, cachekey.MaxBatch} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			ids := make([]string, size)
			for i := range ids {
				ids[i] = strconv.Itoa(i * 199)
			}
			for b.Loop() {
				if got, err := d.Load(b.Context(), ids); err != nil || len(got) != size {
					b.Fatal(len(got), err)
				}
			}
			b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}

// BenchmarkSmallBatch compares a typed load of ten rows with the query that a user would write by hand.
func BenchmarkSmallBatch(b *testing.B) {
	type row struct {
		ID    int64
		Name  string
		Price int32
		At    time.Time
	}
	db := database(b, `create table t (id bigint primary key, name text, price int, at timestamptz);
		insert into t select n, repeat('x', 200), n, now() from generate_series(0, 99999) as n; analyze t`)
	ids := []int64{5, 1999, 30000, 41, 77777, 512, 9000, 64000, 23456, 88}
	ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
	defer cancel()
	b.Run("Load", func(b *testing.B) {
		load := postgres.Load[int64, row](db, "select * from t where id = key.id")
		for b.Loop() {
			if got, err := load(ctx, ids); err != nil || len(got) != len(ids) {
				b.Fatal(len(got), err)
			}
		}
	})
	b.Run("pgx", func(b *testing.B) {
		for b.Loop() {
			rows, _ := db.Query(ctx, "select * from t where id = any($1)", ids)
			if got, err := pgx.CollectRows(rows, pgx.RowToStructByPos[row]); err != nil || len(got) != len(ids) {
				b.Fatal(len(got), err)
			}
		}
	})
}

func BenchmarkKeys(b *testing.B) {
	const rows = 1_000_000
	db := database(b, fmt.Sprintf("create table t as select generate_series(1, %d) as id", rows))
	d := bind(db, pgsql.SQL{Key: intKey, Keys: "select id from t"})
	seen := 0
	for b.Loop() {
		for _, err := range d.Keys(b.Context()) {
			if seen++; err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(float64(seen)/b.Elapsed().Seconds(), "ids/s")
}
