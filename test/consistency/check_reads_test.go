package consistency

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

// The bounds that the promises name.
const (
	followLimit  = 100 * time.Millisecond // p99, for other processes to follow a change
	newRowLimit  = 250 * time.Millisecond // p99, for a watched insert to be visible
	recheckAfter = 3 * time.Second        // a process trusts announcements, or its connection, for this long
	leaseLife    = 5 * time.Second
	takeover     = 10 * time.Second // a dead holder's lease passes on within this
	maxLag       = time.Second
	patience     = 250 * time.Millisecond // how long a read waits for a late value
	maxSilence   = 3 * time.Second        // a silent change feed is noticed within this
	maxEager     = 0.05                   // the share of one connection's time that eager reloads get
	eagerBurst   = time.Second
)

// The checker's own allowances.
const (
	// recovery is how long a process gets to reconnect after an outage.
	recovery = 3 * time.Second
	// recheckTime is how long an announcement or a background recheck may take.
	recheckTime = time.Second
)

// checker judges a history by promises 2 to 7, and 13 to 15.
type checker struct {
	history
	// timed adds the rules that assume that processes get the CPU when they want it.
	timed bool

	writes     map[uint32][]instant // by key and version: when it was first about to be committed
	commits    map[uint32]*floors
	changes    map[uint32]*floors // the announcements, and the commits that the feed has taken
	loads      map[uint32][]floor // by key, in the order of their starts
	wholeMarks map[string]periods // by dataset
	report     report
}

// A floor is an event after whose end reads should see its version or a later one.
type floor struct {
	event
	process int
	highest uint32 // of this floor and all before it
	whole   bool   // the feed may have taken this commit by marking the whole dataset
}

// floors are one key's, in the order of their ends.
type floors []floor

func (fs *floors) add(f floor) {
	f.highest = max(f.version, fs.highest())
	*fs = append(*fs, f)
}

func (fs *floors) highest() uint32 {
	if len(*fs) == 0 {
		return 0
	}
	return (*fs)[len(*fs)-1].highest
}

// above visits the floors that a read of this version is under.
func (fs *floors) above(version uint32, start instant, visit func(floor)) {
	all := *fs
	for i := sort.Search(len(all), func(i int) bool { return all[i].end >= start }) - 1; i >= 0 && all[i].highest > version; i-- {
		if all[i].version > version {
			visit(all[i])
		}
	}
}

// first returns the earliest floor of a kind that a read of this version is under.
func (fs *floors) first(k kind, version uint32, start instant) (earliest floor, ok bool) {
	fs.above(version, start, func(f floor) {
		if f.kind == k {
			earliest, ok = f, true
		}
	})
	return earliest, ok
}

func check(h history, timed bool) report {
	c := &checker{history: h, timed: timed}
	c.index()
	c.checkLoads()
	costlyReads := map[uint32][]instant{}
	for p, process := range h.processes {
		all, byKey := process.reads(), map[uint32][]event{}
		for _, read := range all {
			c.count(read)
			if c.table.dataset(read.key) == costly {
				costlyReads[read.key] = append(costlyReads[read.key], read.start)
			}
			if read.answered() {
				byKey[read.key] = append(byKey[read.key], read)
			} else {
				c.note(c.judgeFailure(p, read), p, read, nil)
			}
		}
		delays := c.delaysOf(p, all)
		for key, reads := range byKey {
			c.checkReads(p, key, reads, notWaiting(key, delays[c.table.dataset(key)]))
		}
	}
	c.checkWork(costlyReads)
	return c.report
}

func (c *checker) count(read event) {
	if c.table.dataset(read.key) == ranked {
		c.report.members++
		if read.answered() && !read.stale {
			c.report.currentMembers++
		}
		if read.answered() && read.latest {
			c.report.latestMembers++
		}
		return
	}
	c.report.reads++
	if read.answered() {
		c.report.sources[read.source]++
	}
	if read.answered() && read.latest {
		c.report.latest++
		if read.source == reader.FromRedis || read.source == reader.FromFilter {
			c.report.latestCached++
		}
	}
}

func (c *checker) index() {
	c.writes, c.commits, c.changes, c.loads = map[uint32][]instant{}, map[uint32]*floors{}, map[uint32]*floors{}, map[uint32][]floor{}
	for key := range c.table.size() {
		c.writes[key], c.commits[key], c.changes[key] = []instant{0, 0}, new(floors), new(floors)
	}
	var all []floor
	c.wholeMarks = map[string]periods{}
	for p, process := range c.processes {
		for _, e := range process.events {
			switch {
			case e.kind == loaded:
				c.loads[e.key] = append(c.loads[e.key], floor{event: e, process: p})
				c.report.loads++
			case e.kind == markedWhole:
				name := c.table.dataset(e.key)
				c.wholeMarks[name] = append(c.wholeMarks[name], e.span)
			case e.kind >= written && e.kind <= fed:
				all = append(all, floor{event: e, process: p})
			}
		}
	}
	for _, loads := range c.loads {
		slices.SortFunc(loads, byStart)
	}
	for name, marks := range c.wholeMarks {
		c.wholeMarks[name] = marks.merged()
	}
	slices.SortFunc(all, func(a, b floor) int { return cmp.Compare(a.end, b.end) })
	for _, f := range all {
		switch {
		case f.kind == committed:
			c.commits[f.key].add(f)
		case f.kind != written:
			f.whole = f.kind == fed && c.wholeMarks[c.table.dataset(f.key)].overlaps(f.span)
			c.changes[f.key].add(f)
			c.report.changes++
		case int(f.version) == len(c.writes[f.key]):
			c.writes[f.key] = append(c.writes[f.key], f.start)
		}
	}
}

func byStart(a, b floor) int { return cmp.Compare(a.start, b.start) }

// newest returns the last version that can have been committed by a read's end.
func (c *checker) newest(read event) uint32 {
	writes := c.writes[read.key]
	return uint32(sort.Search(len(writes), func(v int) bool { return writes[v] > read.end }) - 1)
}

// best returns the version that a read saw. "Not found" gets the benefit of
// the doubt: it stands for the last deletion that it can have seen.
func (c *checker) best(read event) uint32 {
	if read.kind == found {
		return read.version
	}
	deletion := c.newest(read) / cycle * cycle
	if !c.table.absent(read.key, deletion) {
		return 0
	}
	return deletion
}

// checkReads checks one process's answered reads of one key. While it is excused, it need not wait for a late value.
func (c *checker) checkReads(p int, key uint32, reads []event, excused periods) {
	slices.SortFunc(reads, func(a, b event) int { return cmp.Compare(a.start, b.start) })
	var seen floors
	var running []event // reads that may raise seen when they end, in that order
	asked := firstReads{map[uint32]instant{}, map[uint32]instant{}}
	for _, read := range reads {
		for ; len(running) > 0 && running[0].end < read.start; running = running[1:] {
			if running[0].version > seen.highest() {
				seen.add(floor{event: running[0], process: p})
			}
		}
		best := c.best(read)
		worst, cause := fine, floor{}
		if read.latest {
			worst, cause = c.judgeLatest(read)
		} else if c.table.dataset(key) != announced {
			worst, cause = c.judgeLag(p, read, excused)
		}
		judge := func(f floor) {
			v := c.judgeOld(p, read, f, asked)
			if v >= firstViolation && c.undone(read, f) {
				v = undoneByFailover
			}
			if v > worst {
				worst, cause = v, f
			}
		}
		seen.above(best, read.start, judge)
		c.changes[key].above(best, read.start, judge)
		switch {
		case read.kind == found && (c.table.absent(key, best) || best > c.newest(read)):
			worst = neverWritten
		case best == 0:
			worst = hiddenRow // every key starts with a row
		case worst < firstViolation && c.passesForCurrent(p, read):
			worst = oldQuery
		}
		c.note(worst, p, read, &cause)

		if read.kind == notFound && c.lastResort(p, read) {
			continue // An old page may show an earlier deletion, so it proves no later one.
		}
		if read.kind == notFound {
			// It proves only the first deletion that the process had not already passed.
			read.version = min(best, max(cycle, (seen.highest()+cycle-1)/cycle*cycle))
		}
		if read.version > seen.highest() && worst != neverWritten {
			running = slices.Insert(running, sort.Search(len(running), func(i int) bool { return running[i].end > read.end }), read)
		}
	}
	c.measureLags(p, key, reads)
}

// firstReads holds, by a key's old version, when a process's reads first had to set off a reload or a recheck.
type firstReads struct{ reload, recheck map[uint32]instant }

// hearsay reports whether a read is only as current as the announcements that its process has heard. That
// goes for the local cache and a hot key's copies, and for the generation, which a change of a whole dataset moves.
func (c *checker) hearsay(p int, read event, f floor) bool {
	// A board's rows may come from Redis while its envelope, which holds its marks, comes from the local cache.
	hidesSource := read.source == inBatch || c.table.dataset(read.key) == ranked
	mayBeLocal := read.source == reader.FromLocal || (hidesSource && c.processes[p].Local)
	mayBeRedis := read.source == reader.FromRedis || read.source == inBatch
	// A mark of a whole dataset may be put off for a moment, and until then an earlier load's value counts as current.
	putOff := f.whole && read.source != reader.FromFilter
	return mayBeLocal || putOff || (mayBeRedis && (c.table.busy(read.key) || f.kind == invalidatedAll))
}

// judgeOld judges a read that is under a floor.
func (c *checker) judgeOld(p int, read event, f floor, asked firstReads) verdict {
	name, late, version := c.processes[p].Name, read.start-f.end, c.best(read)
	soft := f.kind == refreshed || f.kind == fed
	switch {
	case f.answered() && c.lastResort(p, read):
		return oldPage
	case f.answered():
		return wentBack
	case soft && read.stale:
		dueFrom := f.end
		if f.kind == fed { // A commit only marks its keys. They need not be loaded until they are read.
			asked.reload[version] = cmp.Or(asked.reload[version], read.start)
			dueFrom = asked.reload[version]
		}
		if c.timed && c.healthy(name, noRedis|noPostgres, span{dueFrom, read.start}) > takeover {
			return stuck
		}
		return refreshing
	case (soft || f.process != p) && c.hearsay(p, read, f):
		if late <= followLimit {
			return following
		}
		if c.timed && late > recheckTime && !c.disturbed(name, noRedis, span{f.start, read.start}) {
			return neverFollowed // only a fault can lose an announcement
		}
		if late <= recheckAfter {
			return beforeRecheck
		}
		asked.recheck[version] = cmp.Or(asked.recheck[version], read.start)
		if c.timed && c.healthy(name, noRedis, span{asked.recheck[version], read.start}) > recheckTime {
			return neverFollowed
		}
		return rechecking
	case read.kind == notFound:
		return hiddenRow
	case f.process == p && !soft:
		return missedOwnWrite
	}
	return lostChange
}

// lastResort reports whether a read got a cached page of a board because Redis did not give it a newer one in time.
func (c *checker) lastResort(p int, read event) bool {
	oldPage := c.table.dataset(read.key) == ranked && read.source == reader.FromLocal && read.stale
	return oldPage && (!c.timed || read.length() >= patience || c.disturbed(c.processes[p].Name, noRedis, read.span))
}

// passesForCurrent reports whether a value of a query that had been replaced was
// served as fresh. An outdated reader may still load for its own callers.
func (c *checker) passesForCurrent(p int, read event) bool {
	process := c.processes[p]
	if read.kind != found || read.stale || (process.Loader && process.shape == read.shape && read.source != reader.FromRedis) {
		return false
	}
	return slices.ContainsFunc(c.faults, func(f fault) bool { return f.shape > read.shape && read.start > f.tookOver+recheckAfter })
}

// undone reports whether a failover can have undone a floor. The old value is
// then served until its TTL and jitter end, and as stale until it is rebuilt.
func (c *checker) undone(read event, f floor) bool {
	return slices.ContainsFunc(c.faults, func(failover fault) bool {
		expiry := failover.killed + c.ttl + c.ttl/10
		return failover.mayUndo(f) && read.end >= failover.killed && (read.start < expiry || read.stale)
	})
}

// mayUndo reports whether a fault is a failover whose old master may have been the only one to know of a floor.
func (failover fault) mayUndo(f floor) bool {
	held := failover.keys[f.key] || (failover.keys != nil && (f.kind == invalidatedAll || f.whole))
	return held && f.overlaps(span{failover.start, failover.killed})
}

func (c *checker) judgeFailure(p int, read event) verdict {
	switch {
	case read.kind == broken:
		return wrongError
	case read.kind == gaveUp:
		return callerLeft
	case c.timed && !c.disturbed(c.processes[p].Name, noRedis|noPostgres, read.span):
		return unansweredRead
	}
	return failedInOutage
}

// healthy returns how much of a span a member spent outside these outages and their recovery.
func (c *checker) healthy(name string, effects effect, s span) (total time.Duration) {
	for _, f := range c.faults {
		if f.hits(name, effects) && f.start < s.end {
			total += max(0, f.start-s.start)
			s.start = max(s.start, f.end+recovery)
		}
	}
	return total + max(0, s.end-s.start)
}

func (c *checker) disturbed(name string, effects effect, s span) bool {
	return slices.ContainsFunc(c.faults, func(f fault) bool {
		return f.hits(name, effects) && s.overlaps(span{f.start, f.end + recovery})
	})
}

// unmarked reports whether a process that had heard nothing for too long passed a value off as current.
func (c *checker) unmarked(p int, read event) bool {
	return c.timed && read.answered() && !read.stale && read.source == reader.FromLocal && slices.ContainsFunc(c.faults, func(f fault) bool {
		return f.hits(c.processes[p].Name, silenced) && read.start > f.start+recheckAfter && read.end < f.end-followLimit
	})
}

// measureLags notes how long the busy keys' changes took to reach a process, before the first fault.
func (c *checker) measureLags(p int, key uint32, reads []event) {
	if !c.table.busy(key) {
		return
	}
	for _, f := range *c.changes[key] {
		from, lags := f.end, &c.report.followLags
		if f.kind == fed && c.table.dataset(key) != untraced && c.table.absent(key, f.version-1) {
			from, lags = f.start, &c.report.newRowLags
		} else if f.process == p || (f.kind != invalidated && f.kind != awaited) {
			continue
		}
		first := sort.Search(len(reads), func(i int) bool { return reads[i].start > from })
		if first == 0 || (len(c.faults) > 0 && from+time.Second > c.faults[0].start) {
			continue
		}
		var lag time.Duration
		for i := first; i < len(reads) && reads[i].start < from+time.Second; i++ {
			// An older row, served while its refresh runs, does not hide an insert.
			if c.best(reads[i]) < f.version && (f.kind != fed || reads[i].kind == notFound) {
				lag = reads[i].start - from
			}
		}
		*lags = append(*lags, lag)
	}
}

func (c *checker) note(v verdict, p int, e event, cause *floor) {
	if v < firstViolation && c.unmarked(p, e) {
		v = unmarkedCutOff
	}
	if c.report.verdicts[v]++; v < firstViolation || c.report.verdicts[v] > 3 {
		return
	}
	example := fmt.Sprintf("%v\n\t%s", v, c.describe(p, e))
	if cause != nil && cause.end != 0 {
		example += "\n\tafter " + c.describe(cause.process, cause.event)
	}
	begun := sort.Search(len(c.faults), func(i int) bool { return c.faults[i].start > e.end })
	for _, f := range c.faults[max(0, begun-3):begun] {
		example += fmt.Sprintf("\n\tfault at %.6f-%.6f: %s %s", f.start.Seconds(), f.end.Seconds(), f.name, f.victim)
	}
	c.report.examples = append(c.report.examples, example)
}

func (c *checker) describe(p int, e event) string {
	text := fmt.Sprintf("%s at %.6f-%.6f: key %d, %v", c.processes[p].Name, e.start.Seconds(), e.end.Seconds(), e.key, e.kind)
	switch {
	case e.kind == loaded:
		return text + fmt.Sprintf(", lease asked for %d µs before", e.version)
	case e.answered():
		return text + fmt.Sprintf(", version %d from %v, stale %t, Latest %t", e.version, e.source, e.stale, e.latest)
	}
	return text + fmt.Sprintf(", version %d", e.version)
}
