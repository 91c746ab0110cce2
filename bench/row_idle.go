package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	untilReady       = "s until ready"
	resident         = "resident MB"
	redisCommands    = "Redis commands/s"
	redisConnections = "Redis connections"
)

func idleDatasetRows() []row {
	const thousand, watched, readers = "1000 datasets", "100 watched", "1000 readers"
	return []row{{
		name: "idle-datasets", title: "One refresher, or one reader client, with many idle datasets", group: wide, rounds: 1, postgres: true,
		contestants: []contestant{
			{"1 dataset", ours, idleDatasets(1, skuSettings)},
			{"100 datasets", ours, idleDatasets(100, skuSettings)},
			{thousand, ours, idleDatasets(1000, skuSettings)},
			{watched, ours, idleDatasets(100, watchedSettings)},
			{readers, ours, idleReaders(1000)},
		},
		targets: []target{
			atMost(thousand, untilReady, 3), atMost(thousand, resident, 100),
			atMost(watched, redisCommands, 600), atMost(watched, redisConnections, 25),
			atMost(readers, untilReady, 3), atMost(readers, resident, 100),
		},
	}}
}

func datasetNames(n int) []string {
	return mapped(sequence(n), func(i int64) string { return fmt.Sprintf("%s%d", datasetName, i) })
}

// idleDatasets measures the stock command, with datasets that all use one table.
func idleDatasets(n int, settings string) func(*trial) {
	return func(t *trial) {
		db, server, address := t.createSKUs(1000), t.redis(), freeAddress()
		db.Reset() // leaves the refresher's connections as the only others
		r := t.refresherOf(datasetNames(n), settings, address)
		r.installFeed()
		start := time.Now()
		member := r.launch()
		await("the refresher", time.Minute, func() bool { return isReady(address) })
		t.report(untilReady, time.Since(start).Seconds())
		t.reportIdle(server, member)

		var connections float64
		check(db.QueryRow(t.ctx, `
			select count(*) from pg_stat_activity
			where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()`).Scan(&connections))
		t.report("Postgres connections", connections)
	}
}

// idleReaders opens readers with loaders, one after another. Its memory includes the harness's own.
func idleReaders(n int) func(*trial) {
	return func(t *trial) {
		server, rdb := t.redis(), t.redis()
		t.report(untilReady, t.timed(func() {
			client := openClient(rdb, reader.Config{})
			t.closeLater(client)
			for _, name := range datasetNames(n) {
				must(reader.For(client, dataset.Def[int64, sku]{Name: name, Load: small().load}))
			}
		}).Seconds())
		t.reportIdle(server, program{os.Getpid()})
	}
}

// reportIdle lets a program settle, and reports what it then costs. The server's count includes the commands inside scripts.
func (t *trial) reportIdle(server redis.Cmdable, p program) {
	const settle, window = 2 * time.Second, 5 * time.Second
	time.Sleep(settle)
	commands, cpu, start := t.info(server, "stats", "total_commands_processed"), p.cpuSeconds(), time.Now()
	time.Sleep(window)
	t.report(resident, p.residentMB())
	t.report(idleCPU, 100*(p.cpuSeconds()-cpu)/time.Since(start).Seconds())
	t.report(redisCommands, (t.info(server, "stats", "total_commands_processed")-commands)/time.Since(start).Seconds())
	t.report(redisConnections, t.info(server, "clients", "connected_clients")-1) // without the one that asks
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return listener.Addr().String()
}

func isReady(address string) bool {
	response, err := http.Get("http://" + address + "/readyz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
