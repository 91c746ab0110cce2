package consistency

import (
	"cmp"
	"slices"
	"time"
)

// waitMemory is how long a wait that has failed can keep reads from waiting. A process remembers
// it for 5 s, and its local cache serves a late value for 500 ms more before it decides again.
const waitMemory = 5500 * time.Millisecond

// A delay is a sign that a process's waits for late values may have been failing.
type delay struct {
	span
	kind delayKind
	key  uint32
}

type delayKind uint8

const (
	// slowness is a slow load or read. A process that has stopped waiting tries waits in the background,
	// which the history does not show. One of those may have run out meanwhile.
	slowness delayKind = iota
	// ranOut is a read that took as long as a whole wait, and then got a stale value.
	ranOut
	// outage may have made any number of waits fail at once.
	outage
)

// delaysOf returns a process's delays by dataset, in the order of their starts.
func (c *checker) delaysOf(p int, reads []event) map[string][]delay {
	outages := c.stalls(p, reads)
	for _, f := range c.faults {
		if f.hits(c.processes[p].Name, noRedis|noPostgres|wiped) {
			outages = append(outages, delay{span: span{f.start, f.end + recovery}, kind: outage})
		}
	}
	delays := c.slowLoadsAndReads(reads)
	for _, name := range c.table.datasets() {
		delays[name] = append(delays[name], outages...)
		slices.SortFunc(delays[name], func(a, b delay) int { return cmp.Compare(a.start, b.start) })
	}
	return delays
}

// stalls returns when a busy machine kept a process or Redis from running for longer than the slack.
// That counts as an outage. A timed run needs a quiet machine, so it has no such excuse.
func (c *checker) stalls(p int, reads []event) (stalls []delay) {
	if c.timed {
		return nil
	}
	var lastSample instant
	for _, e := range c.processes[p].events {
		if e.kind != sampled {
			continue
		}
		if lastSample != 0 && e.start-lastSample > samplePeriod+c.lagSlack() {
			stalls = append(stalls, delay{span: span{lastSample, e.start}, kind: outage})
		}
		lastSample = e.start
	}
	for _, read := range reads {
		if read.length() > c.lagSlack() && !read.latest {
			stalls = append(stalls, delay{span: read.span, kind: outage})
		}
	}
	return stalls
}

// slowLoadsAndReads returns the delays of the fleet's loads and of one process's reads, by dataset.
func (c *checker) slowLoadsAndReads(reads []event) map[string][]delay {
	delays := map[string][]delay{}
	add := func(e event, kind delayKind) {
		name := c.table.dataset(e.key)
		delays[name] = append(delays[name], delay{e.span, kind, e.key})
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

// notWaiting returns when a process may have stopped waiting for a key. That begins with an outage, with a wait
// for that key that ran out, or with the second of any two. It ends when there has been no delay for waitMemory.
func notWaiting(key uint32, delays []delay) (stopped periods) {
	var stoppedUntil, rememberedUntil instant
	var lastWait span
	for _, d := range delays {
		remembered := d.start < rememberedUntil
		second := remembered && d.span != lastWait // The keys of one call share one wait.
		if d.kind == outage || d.start < stoppedUntil || (d.kind == ranOut && (d.key == key || second)) {
			stoppedUntil = max(stoppedUntil, d.end+waitMemory)
			stopped = append(stopped, span{d.start, stoppedUntil})
		}
		if d.kind == ranOut {
			lastWait = d.span
		}
		if d.kind == ranOut || remembered {
			rememberedUntil = max(rememberedUntil, d.end+waitMemory)
		}
	}
	return stopped.merged()
}
