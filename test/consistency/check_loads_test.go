package consistency

import (
	"slices"
	"time"
)

// checkLoads checks that one load of a key runs at a time.
func (c *checker) checkLoads() {
	for _, loads := range c.loads {
		var running []floor
		for _, load := range loads {
			running = slices.DeleteFunc(running, func(other floor) bool { return other.end <= load.start })
			worst, cause := fine, floor{}
			if load.version == 0 {
				worst = loneLoad
				if !c.alone(load) {
					worst = noLease
				}
			}
			for _, other := range running {
				if v := c.judgeOverlap(other, load); v > worst {
					worst, cause = v, other
				}
			}
			if worst != fine {
				c.note(worst, load.process, load.event, &cause)
			}
			running = append(running, load)
		}
	}
}

// asked returns when a load's lease was asked for.
func asked(load floor) instant { return load.start - instant(load.version)*time.Microsecond }

// alone reports whether a load can be that of a reader which had lost Redis,
// perhaps just after it won a lease.
func (c *checker) alone(load floor) bool {
	process := c.processes[load.process]
	if !process.Loader {
		return false
	}
	return c.disturbed(process.Name, noRedis, span{asked(load), load.start}) || (load.version == 0 && !c.timed)
}

func (c *checker) judgeOverlap(a, b floor) verdict {
	between := span{min(asked(a), asked(b)), b.start}
	expired := func(holder floor) bool {
		return b.start-asked(holder) >= leaseLife &&
			(!c.timed || c.disturbed(c.processes[holder.process].Name, noRedis, span{asked(holder), b.start}))
	}
	switch {
	case slices.ContainsFunc(c.faults, func(f fault) bool {
		return (f.effects&wiped != 0 && f.overlaps(between)) || (f.keys[a.key] && between.overlaps(span{f.start, f.killed}))
	}):
		return leaseLost
	case expired(a) || expired(b):
		return leaseExpired
	case c.alone(a) || c.alone(b):
		return loneLoad
	}
	return twoLoads
}
