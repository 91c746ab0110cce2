package consistency

import (
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

// These hand-made histories are for promises 13 to 15.

func latest(e event) event  { e.latest = true; return e }
func hurried(e event) event { e.hurried = true; return e }
func waited(e event) event  { e.end = e.start + patience; return e }
func byLoad(e event) event  { e.source = reader.FromLoad; return e }

// checkAs judges a hand-made history whose key is in the given table's only dataset.
func checkAs(t table, timed bool, a, b []event, faults []fault) report {
	h := handMade(a, b, faults)
	h.table = t
	return check(h, timed)
}

func TestCheckerOnLagAndLatest(t *testing.T) {
	type events = []event
	// Version 3 is committed at 100 ms, and the feed may have taken it by 120 ms.
	commit := events{did(committed, 100, 3)}
	taken := events{commit[0], {span: ms(100, 120), kind: fed, key: someKey, version: 3}}
	takenWhole := append(events{{span: ms(110, 111), kind: markedWhole}}, taken...)
	old := func(at int) event { return stale(get(at, 2)) }
	waitFor := func(key uint32, at int) event {
		e := waited(stale(get(at, 1)))
		e.key = key
		return e
	}
	twoWaits := events{waitFor(0, 1300), waitFor(1, 1600)}
	failover := []fault{{span: ms(90, 4000), effects: noRedis, killed: 150 * time.Millisecond, keys: map[uint32]bool{someKey: true}}}
	elsewhere := []fault{{span: ms(90, 4000), effects: noRedis, killed: 150 * time.Millisecond, keys: map[uint32]bool{}}}
	noDatabase := []fault{{span: ms(500, 1000), effects: noPostgres}}
	dropped := []fault{{span: ms(99, 100), effects: noRedis}}
	killed := func(name string) []fault { return []fault{{span: ms(90, 200), victim: name}} }

	for name, c := range map[string]struct {
		a, b             events
		faults           []fault
		unwatched, noisy bool
		want             verdict
	}{
		"within max_lag":               {a: events{old(1000)}, b: taken, want: refreshing},
		"late without a wait":          {a: events{old(1300)}, b: taken, want: didNotWait},
		"late on a noisy machine":      {a: events{old(2000)}, b: taken, noisy: true, want: didNotWait},
		"late in a batch":              {a: events{batched(get(1300, 2))}, b: taken, want: didNotWait},
		"late by the first commit":     {a: events{old(1300)}, b: append(events{did(committed, 1200, 5)}, taken...), want: didNotWait},
		"late and unwatched":           {a: events{old(1300)}, b: commit, unwatched: true},
		"late after a wait":            {a: events{waited(old(1300))}, b: taken, want: waitedInVain},
		"late after a wait, and fresh": {a: events{waited(get(1300, 2))}, b: taken, want: lostChange},
		"late at the deadline":         {a: events{hurried(old(1300))}, b: taken, want: callerLeft},
		"marked and unread for long":   {a: events{waited(old(60_000))}, b: taken, want: waitedInVain},
		"marked and read for long":     {a: events{waited(old(2000)), waited(old(13_000))}, b: taken, want: stuck},

		"after a wait for the key":  {a: events{waited(old(1300)), old(2000)}, b: taken, want: waitingUseless},
		"after a wait for another":  {a: events{twoWaits[0], old(2000)}, b: taken, want: didNotWait},
		"after one batch's wait":    {a: events{waitFor(0, 1300), waitFor(1, 1300), old(2000)}, b: taken, want: didNotWait},
		"after two waits ran out":   {a: append(events{old(2000)}, twoWaits...), b: taken, want: waitingUseless},
		"long after two waits":      {a: append(events{old(8000)}, twoWaits...), b: taken, want: didNotWait},
		"while loads stay slow":     {a: append(events{load(5000, 5300), old(8000)}, twoWaits...), b: taken, want: waitingUseless},
		"after another's two waits": {a: events{old(2000)}, b: slices.Concat(taken, twoWaits), want: didNotWait},
		"late in an outage":         {a: events{old(1300)}, b: taken, faults: noDatabase, want: waitingUseless},
		"late long after an outage": {a: events{old(10_000)}, b: taken, faults: noDatabase, want: didNotWait},

		"from a slow load":     {a: events{load(90, 1300), byLoad(old(1300))}, b: taken, want: slowLoad},
		"from a load long ago": {a: events{load(90, 110), byLoad(old(1300))}, b: taken, want: didNotWait},
		"a lost announcement":  {a: events{local(old(9500))}, b: taken, faults: dropped, want: markUnheard},
		"a heard announcement": {a: events{local(old(9000))}, b: taken, want: didNotWait},
		"a mark that was lost": {a: events{old(20_000)}, b: taken, faults: failover, want: undoneByFailover},

		"following a whole mark":         {a: events{get(150, 2)}, b: takenWhole, want: following},
		"never following a whole mark":   {a: events{get(1300, 2)}, b: takenWhole, want: neverFollowed},
		"a slow feed":                    {a: events{get(1300, 2)}, b: commit, want: markedLate},
		"a slow feed on a noisy machine": {a: events{get(2000, 2)}, b: commit, noisy: true, want: feedBehind},
		"a killed refresher's feed":      {a: events{get(1300, 2)}, b: commit, faults: killed("refresher"), want: feedBehind},
		"a killed reader":                {a: events{get(1300, 2)}, b: commit, faults: killed("b"), want: markedLate},
		"a silent feed, and stale":       {a: events{old(5000)}, b: commit, faults: killed("refresher"), want: feedBehind},
		"a silent feed, and fresh":       {a: events{get(5000, 2)}, b: commit, faults: killed("refresher"), want: unmarkedSilence},

		"Latest sees a commit":         {a: events{latest(get(102, 3))}, b: commit},
		"Latest during a commit":       {a: events{latest(get(101, 2))}, b: commit},
		"Latest misses a commit":       {a: events{latest(get(102, 2))}, b: commit, want: missedCommit},
		"Latest is stale":              {a: events{latest(waited(old(200)))}, b: taken, faults: noDatabase, want: missedCommit},
		"Latest misses a deletion":     {a: events{latest(get(102, 3))}, b: events{did(committed, 100, 4)}, want: missedCommit},
		"Latest misses an insert":      {a: events{latest(get(102, 0))}, b: events{did(committed, 100, 5)}, want: missedCommit},
		"Latest fails in an outage":    {a: events{latest(did(unavailable, 600, 0))}, faults: noDatabase, want: failedInOutage},
		"Latest in a failover":         {a: events{latest(get(5000, 2))}, b: taken, faults: failover, want: undoneByFailover},
		"Latest long after a failover": {a: events{latest(get(8000, 2))}, b: taken, faults: failover, want: missedCommit},
		"Latest on another master":     {a: events{latest(old(5000))}, b: taken, faults: elsewhere, want: missedCommit},
		"Latest, unwatched":            {a: events{latest(get(5000, 2))}, b: commit, faults: failover, unwatched: true, want: missedCommit},
	} {
		t.Run(name, func(t *testing.T) {
			keys := table{Watched: 2 * busyKeys}
			if c.unwatched {
				keys = table{Announced: 2 * busyKeys}
			}
			wantWorst(t, checkAs(keys, !c.noisy, c.a, c.b, c.faults), c.want)
		})
	}
}

func TestCheckerOnWork(t *testing.T) {
	// every returns n events, the given milliseconds apart.
	every := func(gap, n int, at func(int) event) (events []event) {
		for i := range n {
			events = append(events, at(100+i*gap))
		}
		return events
	}
	reload := func(at int) event { return load(at+1, at+5) }
	read := func(at int) event { return get(at, 5) }
	readLater := func(at int) event { return get(at+60_000, 5) }
	readOther := func(at int) event { return event{span: ms(at, at), version: 1} }
	flush := []fault{{span: ms(1350, 1350), effects: wiped}}

	for name, c := range map[string]struct {
		reads, loads []event
		faults       []fault
		want         verdict
	}{
		"a burst":                  {loads: every(5, 250, reload)},
		"two bursts":               {loads: every(5, 500, reload), want: overBudget},
		"two bursts and a flush":   {loads: every(5, 500, reload), faults: flush},
		"the budget's rate":        {loads: every(80, 2000, reload)},
		"twice the budget's rate":  {loads: every(40, 2000, reload), want: overBudget},
		"a load for each read":     {reads: every(5, 1000, read), loads: every(5, 1000, reload)},
		"two loads for each read":  {reads: every(10, 500, read), loads: every(5, 1000, reload), want: overBudget},
		"loads before their reads": {reads: every(5, 1000, readLater), loads: every(5, 1000, reload), want: overBudget},
		"reads of another key":     {reads: every(5, 1000, readOther), loads: every(5, 1000, reload), want: overBudget},
	} {
		t.Run(name, func(t *testing.T) {
			wantWorst(t, checkAs(table{Costly: 2 * busyKeys}, true, c.reads, c.loads, c.faults), c.want)
		})
	}
}
