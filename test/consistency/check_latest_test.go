package consistency

import "slices"

// judgeLatest judges a read with reader.Latest by promise 14. It also returns the first commit that the read missed.
func (c *checker) judgeLatest(read event) (verdict, floor) {
	missed, old := c.commits[read.key].first(committed, c.best(read), read.start)
	if !old {
		return fine, floor{}
	}
	// A dataset that is not watched has no marks to lose.
	if c.table.dataset(read.key) == announced {
		return missedCommit, missed
	}
	mark, _ := c.markOf(read, missed)
	notice := recovery
	if !c.timed {
		notice = takeover // A busy machine may delay the polls that find the failover.
	}
	unnoticed := slices.ContainsFunc(c.faults, func(failover fault) bool {
		return failover.mayUndo(mark) && read.overlaps(span{failover.killed, failover.end + notice})
	})
	if unnoticed {
		return undoneByFailover, missed
	}
	return missedCommit, missed
}
