package consistency

import (
	"cmp"
	"slices"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

// waitMemory is how long a process remembers a wait for a late value that has run out.
const waitMemory = 5 * time.Second

// lagSlack allows for the error in a process's estimate of Redis's clock.
func (c *checker) lagSlack() time.Duration {
	if c.timed {
		return 100 * time.Millisecond
	}
	return 500 * time.Millisecond
}

// judgeLag judges an ordinary read of a watched dataset by promise 13. It also returns the first commit that the read missed.
func (c *checker) judgeLag(p int, read event, excused periods) (verdict, floor) {
	mustWait := !excused.overlaps(read.span)
	if mustWait && c.table.dataset(read.key) == costly {
		c.report.mustWait++
	}
	missed, late := c.commits[read.key].first(committed, c.best(read), read.start-maxLag-c.lagSlack())
	if !late {
		return fine, floor{}
	}
	mark, marked := c.markOf(read, missed)
	name, unseen := c.processes[p].Name, span{missed.start, read.start}
	hearsay := c.hearsay(p, read, mark)
	switch {
	case read.stale && read.length() >= patience:
		return waitedInVain, missed
	case read.stale && read.hurried:
		return callerLeft, missed
	case read.stale && !mustWait:
		return waitingUseless, missed
	case c.fromSlowLoad(read, missed):
		return slowLoad, missed
	case c.undone(read, mark):
		return undoneByFailover, missed
	case marked && !read.stale:
		return fine, floor{} // It is under a floor, so judgeOld judges it.
	case hearsay && (c.disturbed(name, noRedis, unseen) || (marked && read.start-mark.end <= recheckTime)):
		return markUnheard, missed
	case marked:
		return didNotWait, missed
	case !read.stale && read.start-missed.end > maxSilence+recheckTime && (c.timed || !hearsay):
		return unmarkedSilence, missed
	case c.timed && !c.feedDisturbed(unseen):
		return markedLate, missed
	}
	return feedBehind, missed
}

// markOf returns the floor that spans the marking of the value that a read got, from the first commit
// that it missed. If the feed was not seen to take such a commit before the read, the floor ends there.
func (c *checker) markOf(read event, missed floor) (mark floor, marked bool) {
	mark, marked = c.changes[read.key].first(fed, c.best(read), read.start)
	if !marked {
		mark = missed
		mark.end = read.start
	}
	mark.start = min(mark.start, missed.start)
	mark.whole = c.wholeMarks[c.table.dataset(read.key)].overlaps(mark.span)
	return mark, marked
}

// fromSlowLoad reports whether a read may have waited for a load that had begun before a commit.
// Such a load was still running, or else its process was kept from storing it.
func (c *checker) fromSlowLoad(read event, missed floor) bool {
	if read.source != reader.FromLoad && read.source != inBatch {
		return false
	}
	return slices.ContainsFunc(c.loads[read.key], func(load floor) bool {
		if load.start > missed.end || load.end < read.start-takeover {
			return false
		}
		return load.end+c.lagSlack() >= read.start || c.disturbed(c.processes[load.process].Name, noRedis, span{read.start, read.start})
	})
}

// feedDisturbed reports whether any fault but a reader's, or the recovery from it, overlaps a span.
func (c *checker) feedDisturbed(s span) bool {
	return slices.ContainsFunc(c.faults, func(f fault) bool {
		ofReader := slices.ContainsFunc(c.processes, func(p process) bool { return p.Name == f.victim && !p.Refresher })
		return !ofReader && s.overlaps(span{f.start, f.end + recovery})
	})
}

// A delay is a sign that a process's waits for late values may have been running out.
type delay struct {
	span
	kind delayKind
}

type delayKind uint8

const (
	// slowness is a slow load or read. A process that has stopped waiting tries waits in the background,
	// which the history does not show. One of those may have run out meanwhile.
	slowness delayKind = iota
	// ranOut is a read that took as long as a whole wait, and then got a stale value.
	ranOut
	// redisLost may have ended any number of waits early.
	redisLost
)

// excusesFromWaiting returns, by dataset, when a process had cause to think that waiting was unlikely to help.
func (c *checker) excusesFromWaiting(p int, reads []event) map[string]periods {
	var outages periods
	lost := c.stalls(p, reads)
	for _, f := range c.faults {
		during := span{f.start, f.end + recovery}
		if f.hits(c.processes[p].Name, noRedis) {
			lost = append(lost, delay{during, redisLost})
		} else if f.effects&(noPostgres|wiped) != 0 {
			outages = append(outages, during)
		}
	}
	delays := c.slowLoadsAndReads(reads)
	excuses := map[string]periods{}
	for _, name := range c.table.datasets(announced) {
		excuses[name] = append(overloads(append(delays[name], lost...)), outages...).merged()
	}
	return excuses
}

// stalls returns when a busy machine kept a process or Redis from running for over a second, which a
// process cannot tell from an outage. A timed run needs a quiet machine, so it has no such excuse.
func (c *checker) stalls(p int, reads []event) (stalls []delay) {
	if c.timed {
		return nil
	}
	var lastSample instant
	for _, e := range c.processes[p].events {
		if e.kind != sampled {
			continue
		}
		if lastSample != 0 && e.start-lastSample > samplePeriod+time.Second {
			stalls = append(stalls, delay{span{lastSample, e.start}, redisLost})
		}
		lastSample = e.start
	}
	for _, read := range reads {
		if read.length() > time.Second && !read.latest {
			stalls = append(stalls, delay{read.span, redisLost})
		}
	}
	return stalls
}

// slowLoadsAndReads returns the delays of the fleet's loads and of one process's reads, by dataset.
func (c *checker) slowLoadsAndReads(reads []event) map[string][]delay {
	delays := map[string][]delay{}
	add := func(e event, kind delayKind) {
		name := c.table.dataset(e.key)
		delays[name] = append(delays[name], delay{e.span, kind})
	}
	for _, loads := range c.loads {
		for _, load := range loads {
			if load.length() >= patience/2 { // A wait may have to outlast two loads.
				add(load.event, slowness)
			}
		}
	}
	for _, read := range reads {
		switch {
		case read.length() < patience:
		case read.answered() && read.stale && !read.latest:
			add(read, ranOut)
		default:
			add(read, slowness)
		}
	}
	return delays
}

// overloads returns when a process may have stopped waiting. That begins with the second of two waits that
// ran out, or with the loss of Redis. It lasts until there has been no delay of any kind for waitMemory.
func overloads(delays []delay) (stopped periods) {
	slices.SortFunc(delays, func(a, b delay) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end), cmp.Compare(a.kind, b.kind))
	})
	var stoppedUntil, rememberedUntil instant
	for _, d := range slices.Compact(delays) { // The keys of one call share one wait.
		if d.kind == redisLost || d.start < stoppedUntil || (d.kind == ranOut && d.start < rememberedUntil) {
			stoppedUntil = max(stoppedUntil, d.end+waitMemory)
			stopped = append(stopped, span{d.start, stoppedUntil})
		}
		if d.kind == ranOut {
			rememberedUntil = max(rememberedUntil, d.end+waitMemory)
		}
	}
	return stopped
}
