package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	redisCPU       = "Redis % of a core"
	readersPerCore = "busy readers for one Redis core"
	largestFleet   = 100
)

func fleetRows() []row {
	r := row{
		name: "fleet", group: wide, rounds: 1,
		title:   "Redis commands a second; a busy reader does 1,000 reads/s over 1,000 keys with a TTL of 5 s",
		targets: []target{atLeast(fmt.Sprintf("%d busy", largestFleet), readersPerCore, 1000)},
	}
	for _, readers := range []int{1, 10, largestFleet} {
		r.contestants = append(r.contestants,
			contestant{fmt.Sprintf("%d idle", readers), ours, runFleet(readers, 0)},
			contestant{fmt.Sprintf("%d busy", readers), ours, runFleet(readers, 1000)})
	}
	return []row{r}
}

// runFleet's figures for each reader and refresher are the commands that they send.
// The server's own count adds the pings on subscriptions, and the commands inside scripts.
func runFleet(readers, readsPerSecond int) func(*trial) {
	return func(t *trial) {
		const ttl = 5 * time.Second
		var byReaders, byRefresher commandCount
		rdb := t.redis()
		rdb.AddHook(&byRefresher)
		startWorker(t, rdb, nil, dataset.Def[int64, sku]{Load: small().load, TTL: ttl})
		reads := make([]workload, readers)
		for i := range reads {
			rdb := t.redis()
			rdb.AddHook(&byReaders)
			client, r := openReader(rdb, reader.Config{}, dataset.Def[int64, sku]{})
			t.closeLater(client)
			reads[i] = randomReads(small(), localIDs, getterOf(r))
		}
		var next, done atomic.Int64
		spend := func(d time.Duration) {
			if readsPerSecond == 0 {
				time.Sleep(d)
				return
			}
			t.pace(readers, float64(readers*readsPerSecond), d, func(c *caller) func() {
				read := reads[next.Add(1)%int64(readers)](c)
				return func() {
					read()
					done.Add(1)
				}
			})
		}
		if readsPerSecond > 0 {
			fill(t, small(), localIDs, ttl)
		}
		server := t.redis()
		totals := func() []figure {
			return []figure{
				{"reads/s reached", float64(done.Load()) / float64(readers)},
				{"each reader", float64(byReaders.Load()) / float64(readers)},
				{"the refresher", float64(byRefresher.Load())},
				{"the server's count", t.info(server, "stats", "total_commands_processed")},
				{"Redis KB/s out", t.info(server, "stats", "total_net_output_bytes") / 1000},
				{redisCPU, 100 * t.redisCPU(server)},
			}
		}
		spend(ttl)
		before := totals()
		elapsed := t.timed(func() { spend(ttl) })
		for i, after := range totals() {
			rate := (after.Value - before[i].Value) / elapsed.Seconds()
			t.report(after.Name, rate)
			// In a smaller fleet, the refresher's share of Redis's work would hide the readers'.
			if after.Name == redisCPU && readers == largestFleet && readsPerSecond > 0 {
				t.report(readersPerCore, float64(readers)/(rate/100))
			}
		}
	}
}

// commandCount is a go-redis hook.
type commandCount struct{ atomic.Int64 }

func (c *commandCount) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *commandCount) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *commandCount) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.Add(int64(len(cmds)))
		return next(ctx, cmds)
	}
}
