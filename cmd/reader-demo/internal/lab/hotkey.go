package lab

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/pkg/reader"
)

// HotKeyRate is how many reads a second make a key hot. It is below the default,
// so that the crowd reaches it on a slow machine too.
const HotKeyRate = 250

// hotKey has a crowd read one product, and counts how often each Redis node is asked for it.
func (l *Lab) hotKey(ctx context.Context) (Result, error) {
	// A key stays hot for a while, so each run has another product.
	l.hotKeyRuns++
	id := 1 + (l.hotKeyRuns+99)%database.Products
	name := strconv.FormatInt(id, 10)
	skus := cmp.Or(l.ShopWithoutLocal, l.Shop).ScenarioSKUs
	if err := preload(ctx, skus, l.Aside.ScenarioSKUs, id); err != nil {
		return Result{}, err
	}

	stopEverwarm := l.ShopCommands.trackKey(l.Prefix + shop.ScenarioDataset + ":" + name)
	stopAside := l.AsideCommands.trackKey(l.Aside.ScenarioSKUs.Key(id))
	detection := make(chan string, 1)
	go func() { detection <- l.awaitHot(ctx, name) }()
	reads, err := l.runCrowd(ctx, 2000, func() read { return readSKU(skus, l.Aside.ScenarioSKUs, id) })
	lookups := pair[map[string]int64]{stopEverwarm(), stopAside()}

	served := sprintf("It answered %d of the %d reads from its local cache.", reads[everwarm].bySource[reader.FromLocal], reads[everwarm].total)
	if l.ShopWithoutLocal != nil {
		// Reads that come together share a lookup, so the copies are not the whole gain.
		var total int64
		for _, n := range lookups[everwarm] {
			total += n
		}
		served = sprintf("The %d reads shared %d lookups on %d of the nodes. Cache-aside used %d of the nodes.",
			reads[everwarm].total, total, len(lookups[everwarm]), len(lookups[cacheAside]))
	}
	if loaded := reads[cacheAside].loaded; loaded > 0 {
		served += sprintf(" Cache-aside gave up on Redis for %d reads, and asked Postgres.", loaded)
	}
	most := pair[int64]{busiest(lookups[everwarm]), busiest(lookups[cacheAside])}
	return Result{
		Comparisons: []Comparison{compare("lookups of it on the busiest node", most, reads)},
		Summary:     <-detection + " " + served,
	}, err
}

// awaitHot waits up to crowdTime for an id to turn hot, and says what it saw.
func (l *Lab) awaitHot(ctx context.Context, id string) string {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, crowdTime)
	defer cancel()
	for background.Sleep(ctx, pollPeriod) {
		keys, _ := l.HotSet.List(ctx) // After a failure, the next poll tries again.
		if slices.ContainsFunc(keys, func(key hotset.Key) bool { return key.ID == id }) {
			return sprintf("everwarm found product %s hot within %s.", id, formatDuration(time.Since(began)))
		}
	}
	return sprintf("everwarm was not seen to find product %s hot.", id)
}

func busiest(byNode map[string]int64) (most int64) {
	for _, n := range byNode {
		most = max(most, n)
	}
	return most
}
