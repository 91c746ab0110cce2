package reader

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	// agesPerReport bounds the samples of AgeServed.
	agesPerReport = 32
	stripeBits    = 6
)

// readCounter counts reads by source, and picks some as samples, without a lock.
type readCounter struct {
	every   uint64 // one read in this many is sampled; a power of two
	salt    uint64
	stripes *[1 << stripeBits]stripe
	ages    atomic.Int32 // how many more samples may report their age

	reported [fromNowhere + 1]uint64
}

// stripe fills a cache line.
type stripe [8]atomic.Uint64

func (c *readCounter) start(hotKeyRate int) {
	// A key at the threshold needs about 60 samples a second to be told from one at half of it.
	c.every = 1 << (bits.Len(uint(min(max(hotKeyRate/60, 1), 16))) - 1)
	c.salt, c.stripes = rand.Uint64(), new([1 << stripeBits]stripe)
	c.ages.Store(agesPerReport)
}

// count counts one read, and reports whether to sample it.
func (c *readCounter) count(source Source) bool {
	// The address of a variable on its stack gives each goroutine its own stripe, most of the time.
	const odd = 0x9e3779b97f4a7c15
	place := uint64(uintptr(unsafe.Pointer(&source))>>11) * odd >> (64 - stripeBits)
	n := c.stripes[place][source%8].Add(1) + c.salt
	// Scramble the count, so that a regular pattern of keys cannot dodge the sample.
	high, low := bits.Mul64(n*odd, n^odd)
	return (high^low)&(c.every-1) == 0
}

// report counts the reads since the last call towards the metrics, and returns their number.
func (c *readCounter) report(reporter *report.Reporter) (reads uint64) {
	var totals [fromNowhere + 1]uint64
	for i := range c.stripes {
		for source := range totals {
			totals[source] += c.stripes[i][source].Load()
		}
	}
	for source, total := range totals {
		if n := total - c.reported[source]; n > 0 {
			reporter.Count(dataset.Event(source), int(n))
			reads += n
		}
	}
	c.reported = totals
	c.ages.Store(agesPerReport)
	return reads
}

func (r *Reader[K, V]) sample(key K, e *entry[V]) {
	if r.hotKeys != nil {
		r.hotKeys.detector.Add(key)
	}
	if ages := &r.counter.ages; ages.Load() > 0 && e.header.Loaded != 0 && ages.Add(-1) >= 0 {
		r.data.Reporter.Observe(dataset.AgeServed, max(r.clock.Now().Sub(e.header.Loaded), 0).Seconds())
	}
}

// report is called once in each reportPeriod, and does not block.
func (r *Reader[K, V]) report() {
	reads := r.counter.report(r.data.Reporter)
	if r.local != nil {
		r.local.share.reads.Add(reads)
	}
	// A worker that starts together with the reader has as long to report as any other.
	if reads > 0 && r.data.State.Unfollowed() && r.data.State.PollErr() == nil && time.Since(r.made) > fleet.MaxSilence {
		r.data.Reporter.Log.Warn("no worker follows this watched dataset's commits, so its values are served as stale, and reloaded when they are read")
	}
	r.revalidator.tick()
	r.data.ReportHealth(!r.data.Topic.CutOff())
	if r.hotKeys != nil {
		r.hotKeys.tick()
	}
}
