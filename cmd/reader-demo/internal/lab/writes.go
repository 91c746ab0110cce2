package lab

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
)

const bidsPerSecond = 100

// continuousWrites has one stream of bids change the lots that a crowd reads on both
// sides. It compares what each side loads from Postgres, and how far its answers lag.
func (l *Lab) continuousWrites(ctx context.Context) (Result, error) {
	var ids []int64
	for i := range int64(database.Lots) {
		ids = append(ids, 1+i)
	}
	if err := preload(ctx, l.Shop.Lots, l.Aside.Lots, ids...); err != nil {
		return Result{}, err
	}
	before, err := l.Refresher.Loads(ctx)
	if err != nil {
		return Result{}, err
	}

	commits, nextLot := newCommitLog(), popularLots()
	stop, stopped := make(chan struct{}), make(chan error)
	go func() { stopped <- l.keepBidding(ctx, stop, commits) }()
	reads, err := l.runCrowd(ctx, 1000, func() read { return l.readLot(nextLot(), commits) })
	close(stop)
	if err := errors.Join(err, <-stopped); err != nil {
		return Result{}, err
	}

	after, err := l.Refresher.Loads(ctx)
	queries := pair[int64]{after["lot"].Queries - before["lot"].Queries, reads[cacheAside].loaded}
	keys := pair[int64]{after["lot"].Keys - before["lot"].Keys, reads[cacheAside].loaded}
	lag := pair[int64]{reads[everwarm].worstLag.Milliseconds(), reads[cacheAside].worstLag.Milliseconds()}
	return Result{
		Comparisons: []Comparison{
			compare("lots loaded from Postgres", keys, reads),
			compare("queries that loaded them", queries, reads),
			compare("ms of lag, at worst", lag, reads),
		},
		Summary: sprintf("%s For %d bids, and %d reads on each side. %s Not counted: everwarm also runs a trigger "+
			"on each bid, and its change feed makes queries of its own, which can outnumber those shown.",
			verdict(keys, lag, reads), len(commits.finished), reads[everwarm].total, compareLatency(reads)),
	}, err
}

// popularLots returns a function that draws lots by Zipf's law. So the lots that are read most get the most bids.
func popularLots() func() int64 {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(rand.Uint64(), 0)), 1.1, 1, database.Lots-1)
	return func() int64 { return 1 + int64(zipf.Uint64()) }
}

// keepBidding commits one bid at a time until stop is closed.
func (l *Lab) keepBidding(ctx context.Context, stop <-chan struct{}, commits *commitLog) error {
	nextLot := popularLots()
	ticker := time.NewTicker(time.Second / bidsPerSecond)
	defer ticker.Stop()
	for {
		lot := nextLot()
		number, err := l.Database.Bid(ctx, lot)
		if err != nil {
			return err
		}
		commits.add(bid{lot: lot, number: number})
		select {
		case <-stop:
			return nil
		case <-ticker.C:
		}
	}
}

func (l *Lab) readLot(id int64, commits *commitLog) read {
	return read{
		func(ctx context.Context) readResult {
			began := time.Now()
			entry, err := l.Shop.Lots.Lookup(ctx, id)
			result := everwarmResult(entry, err)
			result.lag = commits.lag(id, entry.Value, began)
			return result
		},
		func(ctx context.Context) readResult {
			began := time.Now()
			entry, err := l.Aside.Lots.Get(ctx, id)
			result := asideResult(entry, err)
			for _, lot := range entry.Rows {
				result.lag = commits.lag(id, lot, began)
			}
			return result
		},
	}
}

// verdict says how everwarm did beside cache-aside. It calls figures alike if they are within a tenth of the greater.
// It leaves out the queries, since everwarm's count lacks those of the change feed.
func verdict(keys, lag pair[int64], reads pair[readStats]) string {
	if reads[everwarm].failed > 0 || reads[cacheAside].failed > 0 {
		return "Some reads failed, so the figures do not compare."
	}
	choose := func(figures pair[int64], lower, alike, higher string) string {
		switch {
		case 10*figures[everwarm] < 9*figures[cacheAside]:
			return lower
		case 10*figures[cacheAside] < 9*figures[everwarm]:
			return higher
		}
		return alike
	}
	return sprintf("everwarm loaded %s lots, and lagged %s.",
		choose(keys, "fewer", "about as many", "more"),
		choose(lag, "less", "about as much", "more"))
}
