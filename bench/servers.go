package main

import (
	"context"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/postgres"
)

const (
	megabyte       = 1e6
	slowestCommand = "slowest Redis command ms"
)

// info returns one figure of a server's INFO; for a command, its calls. A missing one is zero.
func (t *trial) info(rdb redis.Cmdable, section, field string) float64 {
	_, rest, found := strings.Cut(must(rdb.Info(t.ctx, section).Result()), "\n"+field+":")
	if !found {
		return 0
	}
	rest = strings.TrimPrefix(rest, "calls=")
	return must(strconv.ParseFloat(rest[:strings.IndexAny(rest, ",\r")], 64))
}

// watchSlowLog returns a function that reports the slowest command since this call, or 0 if none took 0.2 ms.
func (t *trial) watchSlowLog() (report func()) {
	rdb := t.redis()
	check(rdb.ConfigSet(t.ctx, "slowlog-log-slower-than", "200").Err())
	check(rdb.ConfigSet(t.ctx, "slowlog-max-len", "1000000").Err())
	check(rdb.Do(t.ctx, "slowlog", "reset").Err())
	return func() {
		var slowest time.Duration
		for _, entry := range must(rdb.SlowLogGet(t.ctx, -1).Result()) {
			slowest = max(slowest, entry.Duration)
		}
		t.report(slowestCommand, milliseconds(slowest))
	}
}

// roundTrips returns how often the server has read requests from a connection. That counts every
// client library alike: a pipeline counts once, unless it is too long for the server's 16 KB buffer.
func (t *trial) roundTrips(server redis.Cmdable) float64 {
	return t.info(server, "stats", "total_reads_processed")
}

// redisCPU returns the processor time that Redis has used, in seconds.
func (t *trial) redisCPU(server redis.Cmdable) float64 {
	return t.info(server, "cpu", "used_cpu_user") + t.info(server, "cpu", "used_cpu_sys")
}

// ownCPU returns the processor time that this process has used, in seconds.
func ownCPU() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func (t *trial) openPool() *pgxpool.Pool {
	const connections = 16 // what everwarm's guard allows by default
	db := must(postgres.Open(t.ctx, t.PostgresURL, connections))
	t.cleanup(db.Close)
	return db
}

// connectAll opens all of a pool's connections, so that no measurement pays for them.
func connectAll(ctx context.Context, db *pgxpool.Pool) {
	for range db.Config().MaxConns {
		defer must(db.Acquire(ctx)).Release()
	}
}

// createSKUs makes a table of small values with the ids below n.
func (t *trial) createSKUs(n int) *pgxpool.Pool {
	db := t.openPool()
	v := small().make(0)
	must(db.Exec(t.ctx, `
		create table skus as
		select id, 'Trail running shoe ' || id as name, $2::text as brand, $3::text as category, $4::text as description,
			(id % 9000)::float8 / 100 + 10 as price, 'EUR' as currency, id % 500 as stock, true as active, id + 1 as revision
		from generate_series(0, $1::bigint - 1) as id`, n, v.Brand, v.Category, v.Description))
	must(db.Exec(t.ctx, "alter table skus add primary key (id); analyze skus"))
	t.cleanup(func() { must(db.Exec(t.ctx, "drop table skus")) })
	return db
}

// skuOrigin is the query that a user of any cache would write.
func skuOrigin(db *pgxpool.Pool) origin[sku] {
	return func(ctx context.Context, ids []int64) (map[int64]sku, error) {
		var rows pgx.Rows // which also holds Query's error
		if len(ids) == 1 {
			rows, _ = db.Query(ctx, "select * from skus where id = $1", ids[0])
		} else {
			rows, _ = db.Query(ctx, "select * from skus where id = any($1)", ids)
		}
		found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[sku])
		values := make(map[int64]sku, len(found))
		for _, v := range found {
			values[v.ID] = v
		}
		return values, err
	}
}
