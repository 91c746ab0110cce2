package load

import (
	"time"

	"github.com/everwarm/everwarm/internal/guard"
)

const (
	// While a batch runs, ids gather behind it for between minLinger and
	// maxLinger before another starts beside it.
	minLinger = 5 * time.Millisecond
	maxLinger = 50 * time.Millisecond
	// requestLinger replaces them for batches that only talk to Redis.
	requestLinger = 2 * time.Millisecond
	// thinLinger is the least linger of a batch that would be much smaller than the one that runs.
	thinLinger = 10 * time.Millisecond
	// maxGather is the longest wait for the callers of a batch that has ended.
	maxGather = 5 * time.Millisecond
	// Background ids gather after the start of the last batch. Redis sends each batch's
	// announcement to every reader, so they gather for longer in a larger fleet.
	lingerPerReader     = time.Millisecond
	minBackgroundLinger = 20 * time.Millisecond
	maxBackgroundLinger = 100 * time.Millisecond
	// watchedLinger replaces those for a watched dataset, where it delays each commit's new value.
	watchedLinger = 4 * time.Millisecond
)

// pace is what a queue remembers of its last batch.
type pace struct {
	started, finished time.Time
	size              int // its flights
	demand            int // those, and the ones that were listed when it ended
}

func (p *pace) ended(listed int) { p.finished, p.demand = time.Now(), p.size+listed }

// dueAt returns when a queue's next batch should start. It needs l.mu.
//
// A batch costs about as much as ten of its ids, and the callers whom a batch has
// answered often miss again at once. So a busy queue waits for most of them to come
// back, but not much longer than their batch took. A lone read waits for nothing.
//
// Another batch starts beside a running one when it is full, or when that one
// has taken a while, so that one slow key holds up no others.
func (l *Loader) dueAt(q *batchQueue) time.Time {
	typical, known := l.history.typicalTime()
	listed, last := len(q.list), &q.pace
	switch {
	case q.running > 0 && l.callsLoader(q) && !known:
		return last.started.Add(maxLinger) // the first answer will say how large a batch may be
	case listed >= l.batchSize(q):
		return time.Time{}
	case q.class == guard.Background && l.dataset.Watched():
		return last.started.Add(watchedLinger)
	case q.class == guard.Background:
		// A key that is refreshed early has a tenth of its TTL left, and must not go stale here.
		linger := min(time.Duration(l.topic.Subscribers())*lingerPerReader, maxBackgroundLinger, l.dataset.TTL/40)
		return last.started.Add(max(linger, minBackgroundLinger))
	case q.running == 0 && q.class == guard.Urgent && l.callsLoader(q) && listed < last.demand*7/8:
		return last.finished.Add(min(last.finished.Sub(last.started)*3/2, maxGather))
	case q.running == 0:
		return time.Time{}
	case !l.callsLoader(q):
		return last.started.Add(requestLinger)
	}
	linger := min(max(typical/time.Duration(l.guard.Width(l.dataset)), minLinger), maxLinger)
	if listed < last.size/2 {
		linger = max(linger, thinLinger)
	}
	return last.started.Add(linger)
}
