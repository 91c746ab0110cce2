package load

import (
	"context"
	"sync/atomic"

	"github.com/everwarm/everwarm/internal/load/flight"
)

// missRate says whether over a fifth of the last reads of Redis have needed a load.
// It is a score to which a miss adds four, and from which a hit takes one.
type missRate struct{ score atomic.Int32 }

const maxScore = 32

func (m *missRate) reset() { m.score.Store(-maxScore) }

func (m *missRate) count(hits, misses int) {
	old := m.score.Load()
	// Counts that cross may be lost. A steady score is never written, which keeps hits cheap.
	if score := int32(max(-maxScore, min(int(old)+4*misses-hits, maxScore))); score != old {
		m.score.Store(score)
	}
}

// CountHits records that a plain read of Redis has answered for so many ids.
func (l *Loader) CountHits(n int) { l.misses.count(n, 0) }

// ExpectsMisses reports whether a read of one key should make an Unread request, and not read Redis
// first. That saves each miss a round trip, and costs each hit a script in place of a plain command.
// It needs one server: on a cluster, a dead master would fail the hits on all the others.
func (l *Loader) ExpectsMisses(ctx context.Context) bool {
	return l.misses.score.Load() > 0 && !l.Conn.IsCluster() && !flight.InLoader(ctx)
}
