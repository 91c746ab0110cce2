package consistency

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

// verdict is what the checker makes of a read or a load. Of several, the highest counts.
type verdict int

const (
	fine verdict = iota

	// Exemptions of reads.
	refreshing
	following
	beforeRecheck
	rechecking
	waitedInVain
	waitingUseless
	slowLoad
	feedBehind
	markUnheard
	oldPage
	undoneByFailover
	callerLeft
	failedInOutage

	// Exemptions of loads.
	loneLoad
	leaseLost
	leaseExpired

	twoLoads
	noLease
	overBudget
	unansweredRead
	markedLate
	unmarkedSilence
	didNotWait
	unmarkedCutOff
	neverFollowed
	stuck
	oldQuery
	lostChange
	missedCommit
	missedOwnWrite
	hiddenRow
	wentBack
	neverWritten
	wrongError
	verdicts

	firstViolation = twoLoads
)

func (v verdict) String() string {
	return [verdicts]string{
		fine:             "reads that needed no exemption",
		refreshing:       "old reads, marked stale, while a refresh ran",
		following:        "old reads within 100 ms of a change",
		beforeRecheck:    "old reads within 3 s of a change",
		rechecking:       "old reads while a recheck ran or Redis was out of reach",
		waitedInVain:     "late reads, marked stale, after a wait of 250 ms",
		waitingUseless:   "late reads, marked stale, while waiting was unlikely to help",
		slowLoad:         "late reads of a load that took longer than max_lag",
		feedBehind:       "late reads while the change feed was behind",
		markUnheard:      "late reads before the process had heard of the mark",
		oldPage:          "old pages of a board, marked stale, while Redis did not answer",
		undoneByFailover: "old reads after a failover undid a change",
		callerLeft:       "reads that ended at the caller's deadline",
		failedInOutage:   "reads that failed in an outage",
		oldQuery:         "a value of a query that had been replaced was served as fresh",
		loneLoad:         "loads by, or beside, a reader that had lost Redis",
		leaseLost:        "second loads after a flush, restart or failover",
		leaseExpired:     "second loads after a holder stalled past its lease",
		twoLoads:         "promise 2: two loads of a key at once",
		noLease:          "promise 2: a load without a lease",
		unansweredRead:   "promise 4: a read failed outside any outage",
		unmarkedCutOff:   "promise 5: a process that was cut off did not mark its value stale",
		neverFollowed:    "promise 5: a process did not follow a change in time",
		stuck:            "promise 6: a refresh did not arrive",
		lostChange:       "promise 4: a change was lost",
		missedOwnWrite:   "promise 5: a process did not read its own write",
		hiddenRow:        "promise 7: a real row was hidden",
		wentBack:         "promise 3: a process went back to an older version",
		markedLate:       "promise 13: outside any fault, the change feed took longer than max_lag",
		unmarkedSilence:  "promise 13: a value was not marked stale while the change feed was silent",
		didNotWait:       "promise 13: a read got a late value without waiting",
		missedCommit:     "promise 14: a read with Latest missed a commit",
		overBudget:       "promise 15: a load that neither a read nor the eager budget allowed",
		neverWritten:     "a read returned a version that was never written",
		wrongError:       "a read returned another key's row, a board out of order, or an unexpected error",
	}[v]
}

type report struct {
	reads, changes, loads  int
	verdicts               [verdicts]int
	sources                [inBatch + 1]int // of the answered reads
	examples               []string         // the first violations of each kind
	followLags, newRowLags []time.Duration

	// These show that the checks of promises 13 to 15 had something to judge.
	mustWait             int // ordinary reads of costly keys that no outage or overload excused from waiting
	latest, latestCached int // answered reads with Latest, and those of them that needed no load
	eager                int // loads of costly keys that no read explains

	// These count what answers said of a board's members: all, those that were not stale, and those with Latest.
	members, currentMembers, latestMembers int
}

func (r report) violations() (total int) {
	for _, n := range r.verdicts[firstViolation:] {
		total += n
	}
	return total
}

func (r report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "checked %d reads, %d changes and %d loads: %d violations\n", r.reads, r.changes, r.loads, r.violations())
	for source, n := range r.sources {
		name := reader.Source(source).String()
		if reader.Source(source) == inBatch {
			name = "GetMany"
		}
		fmt.Fprintf(&b, "%10d  answers from %s\n", n, name)
	}
	fmt.Fprintf(&b, "%10d  answers with Latest, of which %d needed no load\n", r.latest, r.latestCached)
	fmt.Fprintf(&b, "%10d  reads of costly keys that had to wait if they were late\n", r.mustWait)
	fmt.Fprintf(&b, "%10d  loads of costly keys that no read explains\n", r.eager)
	fmt.Fprintf(&b, "%10d  reads of members of boards, of which %d were not stale and %d had Latest\n", r.members, r.currentMembers, r.latestMembers)
	for v, n := range r.verdicts {
		if n > 0 {
			fmt.Fprintf(&b, "%10d  %v\n", n, verdict(v))
		}
	}
	return b.String() + strings.Join(r.examples, "\n")
}

func percentile[T time.Duration | uint32](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[len(values)*percent/100]
}
