package main

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	sequentialTrips = "sequential round trips"
	tripsPerCall    = "round trips for each call"
)

func roundTripRows() []row {
	const loader, refresher, one, many = "read with a loader", "read without a loader", "Invalidate", "Invalidate by 64 callers"
	return []row{{
		name: "round-trips", title: "A reader's Redis round trips for a cold read and for Invalidate", group: wide, rounds: 1,
		contestants: []contestant{
			{loader, ours, func(t *trial) { coldReadTrips(t, small().load) }},
			{refresher, ours, func(t *trial) {
				startWorker(t, t.redis(), nil, dataset.Def[int64, sku]{Load: small().load})
				coldReadTrips(t, nil)
			}},
			{one, ours, invalidateTrips},
			{many, ours, sharedInvalidateTrips},
		},
		targets: []target{
			atMost(loader, sequentialTrips, 1), atMost(refresher, sequentialTrips, 1), atMost(one, sequentialTrips, 1),
			atMost(many, tripsPerCall, 0.5), // each round trip serves at least two callers
		},
	}}
}

// slowReader returns a reader that reaches Redis over a link which has no delay yet.
func slowReader(t *trial, load origin[sku]) (*skuReader, *slowLink) {
	t.redisOptions()
	link := startSlowLink(t.RedisURL, 0)
	t.RedisURL = link.url
	return newReader(t, reader.Config{}, dataset.Def[int64, sku]{Load: load}), link
}

// tripSamples is how many ids reportSequentialTrips uses to warm up, and how many more it measures.
const tripSamples = 7

// reportSequentialTrips counts the round trips that a call waits for, one after another. It makes
// each take far longer than all other work, and divides the call's time by that. So heartbeats
// and whatever else runs beside or after the call do not count, nor does a refresher's work.
func (t *trial) reportSequentialTrips(link *slowLink, call func(id int64)) {
	const delay = 50 * time.Millisecond
	for id := range int64(tripSamples) {
		call(id) // opens the connections and loads the scripts
	}
	link.setDelay(delay)
	defer link.setDelay(0)
	trips := make([]float64, tripSamples)
	for i := range trips {
		time.Sleep(3 * delay) // lets the last call's background work end
		start := time.Now()
		call(int64(tripSamples + i))
		trips[i] = float64(time.Since(start) / delay)
	}
	t.report(sequentialTrips, median(trips))
}

func coldReadTrips(t *trial, load origin[sku]) {
	r, link := slowReader(t, load)
	t.reportSequentialTrips(link, func(id int64) {
		if value, err := r.Get(t.ctx, id); err != nil || !isSKU(id, &value) {
			misread(id, err)
		}
	})
}

func invalidateTrips(t *trial) {
	r, link := slowReader(t, small().load)
	readAll(t, small(), 2*tripSamples, getterOf(r))
	t.reportSequentialTrips(link, func(id int64) { check(r.Invalidate(t.ctx, id)) })
}

// sharedInvalidateTrips invalidates cached ids, once each. It subtracts what the client sends when idle.
func sharedInvalidateTrips(t *trial) {
	const calls, idleWindow = 10_000, time.Second
	r, server := newReader(t, reader.Config{}, dataset.Def[int64, sku]{Load: small().load}), t.redis()
	invalidate := func(ctx context.Context, id int64) { check(r.Invalidate(ctx, id)) }
	t.each(1000, invalidate) // opens the connections and loads the scripts
	must(r.GetMany(t.ctx, sequence(calls)))

	start := t.roundTrips(server)
	time.Sleep(idleWindow)
	before := t.roundTrips(server)
	elapsed := t.timed(func() { t.each(calls, invalidate) })
	background := (before - start) * elapsed.Seconds() / idleWindow.Seconds()
	t.report(tripsPerCall, (t.roundTrips(server)-before-background)/calls)
	t.report("calls/s", calls/elapsed.Seconds())
}
