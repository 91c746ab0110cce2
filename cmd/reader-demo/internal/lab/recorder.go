package lab

import (
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

// readStats sums up some reads of one side.
type readStats struct {
	total, failed int
	loaded        int64                 // the reads that waited for a query, even if it failed
	bySource      map[reader.Source]int // of the reads that were answered
	p99           time.Duration         // of all reads, the failed ones too
	oldest        time.Duration         // the greatest age of any result
	worstLag      time.Duration
}

// readRecorder collects the results of reads. The zero value is ready, and it is safe for concurrent use.
type readRecorder struct {
	mu        sync.Mutex
	stats     readStats
	latencies []time.Duration
}

func (r *readRecorder) record(result readResult, latency time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stats.bySource == nil {
		r.stats.bySource = map[reader.Source]int{}
	}
	r.latencies = append(r.latencies, latency)
	r.stats.total++
	if result.source == reader.FromLoad {
		r.stats.loaded++
	}
	if result.err != nil {
		r.stats.failed++
		return
	}
	r.stats.bySource[result.source]++
	r.stats.oldest = max(r.stats.oldest, result.age)
	r.stats.worstLag = max(r.stats.worstLag, result.lag)
}

// reset empties the recorder, and returns the sum of what it held.
func (r *readRecorder) reset() readStats {
	r.mu.Lock()
	stats, latencies := r.stats, r.latencies
	r.stats, r.latencies = readStats{}, nil
	r.mu.Unlock()
	if len(latencies) > 0 {
		slices.Sort(latencies)
		stats.p99 = latencies[(len(latencies)*99-1)/100]
	}
	return stats
}
