package consistency

import (
	"slices"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

// lagSlack allows for the error in a process's estimate of Redis's clock.
func (c *checker) lagSlack() time.Duration {
	if c.timed {
		return 100 * time.Millisecond
	}
	return 500 * time.Millisecond
}

// judgeLag judges an ordinary read of a watched dataset by promise 13. It also returns the first commit that the read missed.
func (c *checker) judgeLag(p int, read event, excused periods) (verdict, floor) {
	// A read of a board need not wait for a build that is slow or rationed, which a history does not show.
	mustWait := !excused.overlaps(read.span) && c.table.dataset(read.key) != ranked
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
	return slices.ContainsFunc(c.loads[c.table.holder(read.key)], func(load floor) bool {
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
