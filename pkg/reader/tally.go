package reader

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

const (
	reportPeriod = 200 * time.Millisecond
	// agesPerReport bounds the samples of AgeServed.
	agesPerReport = 32
	// keysPerSecond is about how many keys the whole fleet reports, however large it is.
	keysPerSecond = 10_000
	// coolingTime is how long after its last read a reader still demotes keys.
	coolingTime = 15 * time.Second
	stripeBits  = 6
)

// tally counts reads by source, and samples their keys, without a lock.
type tally[K comparable] struct {
	every   uint64 // one read in this many is sampled; a power of two
	salt    uint64
	sketch  *hotkey.Sketch[K] // nil without detection
	stripes *[1 << stripeBits]stripe
	ages    atomic.Int32
}

// stripe fills a cache line.
type stripe [8]atomic.Uint64

// count counts one read, and reports whether to sample it.
func (t *tally[K]) count(source Source) bool {
	// The address of a variable on its stack gives each goroutine its own stripe, most of the time.
	const odd = 0x9e3779b97f4a7c15
	place := uint64(uintptr(unsafe.Pointer(&source))>>11) * odd >> (64 - stripeBits)
	n := t.stripes[place][source%8].Add(1) + t.salt
	// Scramble the count, so that a regular pattern of keys cannot dodge the sample.
	high, low := bits.Mul64(n*odd, n^odd)
	return (high^low)&(t.every-1) == 0
}

func (r *Reader[K, V]) sample(key K, e *entry[V]) {
	t := &r.tally
	if t.sketch != nil {
		t.sketch.Add(key)
	}
	if t.ages.Load() > 0 && e.header.Loaded != 0 && t.ages.Add(-1) >= 0 {
		r.loader.Observe(dataset.AgeServed, max(r.loader.Store.Now().Sub(e.header.Loaded), 0).Seconds())
	}
}

func (r *Reader[K, V]) startReports() {
	t, cfg := &r.tally, &r.client.cfg
	// A key at the threshold needs about 60 samples a second to be told from one at half of it.
	t.every = 1 << (bits.Len(uint(min(max(cfg.HotKeyRate/60, 1), 16))) - 1)
	t.salt, t.stripes = rand.Uint64(), new([1 << stripeBits]stripe)

	var reported [fromNowhere + 1]uint64
	r.loader.Store.Every(reportPeriod, func() {
		for source := range reported {
			var total uint64
			for i := range t.stripes {
				total += t.stripes[i][source].Load()
			}
			if total > reported[source] {
				r.loader.Count(dataset.Event(source), int(total-reported[source]))
				reported[source] = total
			}
		}
		t.ages.Store(agesPerReport)
		r.loader.ObserveHealth(!r.data.CutOff())
	})
	if !cfg.DisableHotKeys {
		t.sketch = hotkey.NewSketch[K]()
		r.loader.Store.Go(r.reportHotKeys)
	}
}

// reportHotKeys sends the sketch's top keys to Redis, which sums them for the fleet.
func (r *Reader[K, V]) reportHotKeys() {
	ctx, limit := r.loader.Store.Context(), store.MaxHotKeys
	var lastRead, lastReport time.Time
	lastTick := time.Now()
	background.Repeat(ctx, reportPeriod, func() {
		now := time.Now()
		// The reads of a tick that came late must not pass for a burst.
		weight := float64(r.tally.every) * min(1, 1.5*float64(reportPeriod)/float64(now.Sub(lastTick)))
		lastTick = now
		var counts []hotkey.Count[string]
		for _, c := range r.tally.sketch.Drain(limit) {
			if id, err := r.keys.ID(c.Key); err == nil {
				counts = append(counts, hotkey.Count[string]{Key: id, N: int(float64(c.N) * weight)})
			}
		}
		if len(counts) > 0 {
			lastRead = now
		} else if now.Sub(lastRead) > coolingTime || now.Sub(lastReport) < store.Heartbeat {
			return
		}
		lastReport = now
		// A failure is logged by the reads that it also fails.
		if reports, err := r.data.ReportReads(ctx, r.client.cfg.HotKeyRate, counts); err == nil {
			limit = min(max(keysPerSecond/max(reports, 1), 16), store.MaxHotKeys)
		}
	})
}
