package pgsql_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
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
