package consistency

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/pkg/reader"
)

// The hand-made histories count in milliseconds. Their key is not busy, and
// its versions 2 to 5 are written in the first 5; version 4 is a deletion.
const (
	someKey = busyKeys
	someTTL = 20 * time.Second
)

func ms(start, end int) span {
	return span{instant(start) * time.Millisecond, instant(end) * time.Millisecond}
}

// get is a read from Redis. Version 0 is "not found".
func get(at int, version uint32) event {
	e := event{span: ms(at, at+1), key: someKey, version: version, source: reader.FromRedis}
	if version == 0 {
		e.kind = notFound
	}
	return e
}

func local(e event) event   { e.source = reader.FromLocal; return e }
func stale(e event) event   { e.stale = true; return e }
func batched(e event) event { e.source, e.stale = inBatch, true; return e }
func slow(e event) event    { e.end += time.Second; return e }

func did(k kind, at int, version uint32) event {
	return event{span: ms(at, at+1), kind: k, key: someKey, version: version}
}

// load has won its lease 1 ms before its start.
func load(start, end int) event {
	return event{span: ms(start, end), kind: loaded, key: someKey, version: 1000}
}

// handMade returns a history of two readers, of which only b has a loader.
func handMade(a, b []event, faults []fault) history {
	h := history{table: table{Announced: 2 * busyKeys}, ttl: someTTL, faults: faults}
	var writes []event
	for version := 2; version <= 5; version++ {
		writes = append(writes, did(written, version, uint32(version)))
	}
	for name, events := range map[string][]event{"a": a, "b": b, "sql": writes} {
		reads := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.kind >= written })
		h.processes = append(h.processes, process{member{Name: name, Loader: name == "b"}, 0, events, func() []event { return reads }})
	}
	return h
}

func wantWorst(t *testing.T, r report, want verdict) {
	t.Helper()
	worst := fine
	for v, n := range r.verdicts {
		if n > 0 {
			worst = verdict(v)
		}
	}
	if worst != want {
		t.Errorf("want %q, but the checker %v", want, r)
	}
}

func TestChecker(t *testing.T) {
	type events = []event
	failover := []fault{{span: ms(90, 4000), effects: noRedis, killed: 150 * time.Millisecond, keys: map[uint32]bool{someKey: true}}}
	elsewhere := []fault{{span: ms(90, 4000), effects: noRedis, killed: 150 * time.Millisecond}}
	cut := []fault{{span: ms(50, 9000), victim: "a", effects: noRedis | silenced}}
	dropped := []fault{{span: ms(99, 100), effects: noRedis}}
	rollout := []fault{{span: ms(50, 9000), shape: 1, tookOver: 100 * time.Millisecond}}
	flushAt := func(at int) []fault { return []fault{{span: ms(at, at), effects: wiped}} }
	invalidate, lone := events{did(invalidated, 100, 3)}, event{span: ms(100, 200), kind: loaded, key: someKey}

	for name, c := range map[string]struct {
		a, b   events
		faults []fault
		want   verdict
	}{
		"advancing":                     {a: events{get(10, 2), get(20, 3), get(30, 0), get(40, 5)}},
		"concurrent reads":              {a: events{slow(get(10, 3)), get(20, 2)}},
		"another process is ahead":      {a: events{get(20, 2)}, b: events{get(10, 3)}},
		"a read during Invalidate":      {a: events{get(101, 2)}, b: invalidate},
		"going back":                    {a: events{get(10, 3), get(20, 2)}, want: wentBack},
		"going back to a stale value":   {a: events{get(10, 3), stale(local(get(20, 2)))}, want: wentBack},
		"going back after a flush":      {a: events{get(10, 3), get(20, 2)}, faults: flushAt(15), want: wentBack},
		"a deleted row returns":         {a: events{get(10, 0), get(20, 3)}, want: wentBack},
		"an inserted row vanishes":      {a: events{get(10, 5), get(20, 0)}, want: wentBack},
		"not found before any deletion": {a: events{get(1, 0)}, want: hiddenRow},
		"not found after an insert":     {a: events{get(200, 0)}, b: events{did(fed, 100, 5)}, want: hiddenRow},
		"a version from the future":     {a: events{get(1, 5)}, want: neverWritten},
		"the version of a deletion":     {a: events{get(10, 4)}, want: neverWritten},

		"own Invalidate":            {a: events{did(invalidated, 100, 3), stale(local(get(102, 2)))}, want: missedOwnWrite},
		"own RefreshAndWait":        {a: events{did(awaited, 100, 3), local(get(102, 2))}, want: missedOwnWrite},
		"invalidated, yet in Redis": {a: events{stale(get(102, 2))}, b: invalidate, want: lostChange},
		"refreshed, yet fresh":      {a: events{get(102, 2)}, b: events{did(refreshed, 100, 3)}, want: lostChange},
		"refreshed and stale":       {a: events{stale(get(102, 2))}, b: events{did(refreshed, 100, 3)}, want: refreshing},
		"stale for ever":            {a: events{stale(get(10200, 2))}, b: events{did(refreshed, 100, 3)}, want: stuck},

		"following":             {a: events{local(get(150, 2))}, b: invalidate, want: following},
		"before the recheck":    {a: events{local(get(3000, 2))}, b: invalidate, faults: dropped, want: beforeRecheck},
		"a missed announcement": {a: events{local(get(2000, 2))}, b: invalidate, want: neverFollowed},
		"rechecking":            {a: events{local(get(8000, 2)), local(get(8500, 2))}, b: invalidate, faults: dropped, want: rechecking},
		"never following":       {a: events{local(get(8000, 2)), local(get(9500, 2))}, b: invalidate, faults: dropped, want: neverFollowed},
		"cut off and stale":     {a: events{stale(local(get(4000, 2))), stale(local(get(8000, 2)))}, b: invalidate, faults: cut, want: rechecking},
		"cut off unmarked":      {a: events{local(get(4000, 2))}, faults: cut, want: unmarkedCutOff},

		"undone by a failover":       {a: events{get(5000, 2)}, b: invalidate, faults: failover, want: undoneByFailover},
		"undone, and fresh past TTL": {a: events{get(23000, 2)}, b: invalidate, faults: failover, want: lostChange},
		"a change before a failover": {a: events{get(5000, 2)}, b: events{did(invalidated, 80, 3)}, faults: failover, want: lostChange},
		"a change on the new master": {a: events{get(5000, 2)}, b: events{did(invalidated, 3500, 3)}, faults: failover, want: lostChange},
		"a key on another master":    {a: events{get(5000, 2)}, b: invalidate, faults: elsewhere, want: lostChange},

		"in a batch, and old":     {a: events{batched(get(150, 2))}, b: invalidate, want: lostChange},
		"following InvalidateAll": {a: events{get(150, 2)}, b: events{did(invalidatedAll, 100, 3)}, want: following},
		"own InvalidateAll":       {a: events{did(invalidatedAll, 100, 3), get(102, 2)}, want: missedOwnWrite},
		"the old query, stale":    {a: events{stale(get(5000, 2))}, faults: rollout},
		"the old query, fresh":    {a: events{get(5000, 2)}, faults: rollout, want: oldQuery},

		"a failure in an outage":        {a: events{did(unavailable, 100, 0)}, faults: cut, want: failedInOutage},
		"a failure in another's outage": {b: events{did(unavailable, 100, 0)}, faults: cut, want: unansweredRead},
		"a wrong error":                 {a: events{did(broken, 100, 0)}, faults: cut, want: wrongError},

		"loads in turn":             {a: events{load(100, 200)}, b: events{load(200, 300)}},
		"loads at once":             {a: events{load(100, 200)}, b: events{load(150, 300)}, want: twoLoads},
		"a flush between leases":    {a: events{load(100, 200)}, b: events{load(150, 300)}, faults: flushAt(120), want: leaseLost},
		"a flush before both":       {a: events{load(100, 200)}, b: events{load(150, 300)}, faults: flushAt(90), want: twoLoads},
		"a slow load's lease":       {a: events{load(100, 8000)}, b: events{load(6000, 6100)}, want: twoLoads},
		"a holder past its lease":   {a: events{load(40, 9000)}, b: events{load(6000, 6100)}, faults: cut, want: leaseExpired},
		"a holder within its lease": {a: events{load(40, 9000)}, b: events{load(3000, 3100)}, faults: cut, want: twoLoads},
		"a lone load in an outage":  {b: events{lone}, faults: elsewhere, want: loneLoad},
		"a lone load outside one":   {b: events{lone}, want: noLease},
	} {
		t.Run(name, func(t *testing.T) {
			wantWorst(t, check(handMade(c.a, c.b, c.faults), true), c.want)
		})
	}
}

func TestCheckerMeasuresLags(t *testing.T) {
	onBusyKey := func(events ...event) []event {
		for i := range events {
			events[i].key = 0
		}
		return events
	}
	writer := onBusyKey(did(written, 2, 2), did(written, 3, 3), did(invalidated, 100, 3), did(written, 200, 4), did(written, 300, 5), did(fed, 300, 5))
	reads := onBusyKey(get(50, 2), local(get(141, 2)), get(150, 3), local(get(370, 0)), get(380, 5))
	r := check(handMade(reads, writer, nil), true)
	if !slices.Equal(r.followLags, []time.Duration{40 * time.Millisecond}) || !slices.Equal(r.newRowLags, []time.Duration{70 * time.Millisecond}) {
		t.Errorf("got lags of %v and %v, want 40ms and 70ms", r.followLags, r.newRowLags)
	}
}

func TestJournalSurvivesAKillInMidEvent(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "journal"), rand.New(rand.NewPCG(1, 1))
	j := openJournal(path)
	defer j.Close()
	want := make([]event, 1000)
	for i := range want {
		start := random.IntN(1 << 40)
		want[i] = event{
			ms(start, start+random.IntN(1e6)), random.Uint32(), random.Uint32(),
			kind(random.IntN(int(sampled) + 1)), reader.Source(random.IntN(6)), random.IntN(2) == 0, random.IntN(2) == 0, random.IntN(2) == 0, uint8(random.IntN(256)),
		}
		j.recordRead(want[i])
	}
	j.flush()
	must(os.Truncate(path+".reads", int64(len(want)*eventSize-1)))
	if got := readEvents(path + ".reads"); !slices.Equal(got, want[:len(want)-1]) {
		t.Errorf("the %d events read differ from the %d whole ones written", len(got), len(want)-1)
	}
}
