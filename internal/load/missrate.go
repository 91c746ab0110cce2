package load

import "sync/atomic"

// missRate says whether over a fifth of the last reads of Redis have needed a load.
// It is a score to which a miss adds four, and from which a hit takes one.
type missRate struct{ score atomic.Int32 }

func (m *missRate) count(hits, misses int) {
	const limit = 32
	old := m.score.Load()
	// Counts that cross may be lost. A steady score is never written, which keeps hits cheap.
	if score := int32(max(-limit, min(int(old)+4*misses-hits, limit))); score != old {
		m.score.Store(score)
	}
}

// CountHits records that a plain read of Redis has answered for so many ids.
func (l *Loader) CountHits(n int) { l.misses.count(n, 0) }

// ExpectsMisses reports whether a call for so many ids should make Unread requests, and not read Redis
// first. That saves each miss a round trip, and costs each hit a script in place of a plain command.
// It needs one server: on a cluster, a dead master would fail the hits on all the others.
func (l *Loader) ExpectsMisses(ids int) bool {
	return l.misses.score.Load() > 0 && !l.conn.IsCluster() && (ids <= smallCall || ids <= l.history.BatchSize())
}
