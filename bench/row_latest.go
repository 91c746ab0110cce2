package main

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

func latestRows() []row {
	distant := hundredPerSecond()
	distant.link = time.Millisecond
	return []row{{
		name: "latest", title: "A read with Latest just after a commit, at 100 writes/s", group: busy, rounds: 3, postgres: true,
		contestants: []contestant{
			{us, ours, hundredPerSecond().latency(watchedSettings, updateSKU, readLatest)},
			{"1 ms to each server", ours, distant.latency(watchedSettings, updateSKU, readLatest)},
		},
		targets: []target{atMost(us, p50, 10), atMost(us, p99, 40)},
	}}
}

// readLatest returns how long one read took. It ends the process if that read missed the commit.
func readLatest(ctx context.Context, get getter[sku], id int64) time.Duration {
	var v sku
	start := time.Now()
	err := get(reader.Latest(ctx), id, &v)
	took := time.Since(start)
	if err != nil || !isUpdated(id, &v) {
		misread(id, err)
	}
	return took
}
