package consistency

import (
	"slices"
	"time"
)

// checkWork checks the costly dataset by promise 15, given the starts of each key's reads. Nobody
// orders or pins its keys, so every load that no read explains must fit in the eager budget.
//
// A load counts as loadCost, which is less than it took, so a slow machine cannot break the bound.
func (c *checker) checkWork(reads map[uint32][]instant) {
	// The budget is charged after a batch, so each of two refreshers may overdraw it by one.
	// A third batch stands for the reads that a killed process had not yet recorded.
	allowed := eagerBurst + 3*time.Duration(c.table.Costly)*loadCost
	var debt time.Duration
	var paidUntil instant
	for _, load := range c.unexplainedLoads(reads) {
		c.report.eager++
		since := span{paidUntil, load.start}
		debt, paidUntil = max(0, debt-time.Duration(maxEager*float64(since.length()))), load.start
		// The budget is kept in Redis, and may be lost with it.
		if slices.ContainsFunc(c.faults, func(f fault) bool { return (f.effects&wiped != 0 || f.keys != nil) && f.overlaps(since) }) {
			debt = 0
		}
		if debt+loadCost > allowed {
			c.note(overBudget, load.process, load.event, nil)
		} else {
			debt += loadCost
		}
	}
}

// unexplainedLoads returns the costly loads, in order, that are left when each read has explained one later load of its key.
func (c *checker) unexplainedLoads(reads map[uint32][]instant) (unexplained []floor) {
	first, count := c.table.keys(costly)
	for key := first; key < first+count; key++ {
		unused := slices.Sorted(slices.Values(reads[key]))
		for _, load := range c.loads[key] {
			if len(unused) > 0 && unused[0] <= load.start {
				unused = unused[1:]
			} else {
				unexplained = append(unexplained, load)
			}
		}
	}
	slices.SortFunc(unexplained, byStart)
	return unexplained
}
