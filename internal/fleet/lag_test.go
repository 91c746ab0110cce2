package fleet_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// watched returns a dataset that a refresher says it watches.
func watched(t *testing.T, maxLag time.Duration) *engine.Dataset {
	def := testbed.NewPrices(t, 1).Def()
	def.Watch, def.MaxLag = []dataset.Watch{{Table: "skus", Key: []string{"id"}}}, maxLag
	d := servers.Fleet(t).Process().Open(def)
	d.State.Register(d.Def, "")
	poll(t, d.State)
	return d
}

func loadedNow(d *engine.Dataset) *envelope.Header {
	now := d.Clock.Now()
	return &envelope.Header{Version: now, Begun: now, Loaded: now, TTL: time.Hour, MaxStale: time.Hour, Generation: d.State.Generation().Current}
}

// markChanged returns when a commit's mark of the whole dataset has taken effect.
func markChanged(t *testing.T, d *engine.Dataset, rightAt envelope.Time) {
	before := d.State.Generation()
	must(t, d.State.MarkChanged(t.Context(), rightAt))
	sandboxtest.Eventually(t, "the mark", func() bool { return poll(t, d.State).Generation != before })
}

func TestALagCountsFromTheFirstMarkOfTheDatasetSinceTheLoad(t *testing.T) {
	d := watched(t, time.Millisecond)
	var loads []*envelope.Header
	var marks []envelope.Time
	for range 20 {
		h := loadedNow(d)
		loads, marks = append(loads, h), append(marks, h.Loaded+1)
		markChanged(t, d, h.Loaded+1)
	}
	for i, h := range loads {
		want := marks[i]
		if i <= len(loads)-16 { // Only the last marks keep their times.
			want = h.Begun
		}
		testbed.Equal(t, "the start of the lag", d.State.Judge(h, d.Clock.Now()).LagFrom, want)
	}
	testbed.Equal(t, "the lag of a later load", d.State.Judge(loadedNow(d), d.Clock.Now()).LagFrom, 0)
}

func TestAMarkThatWaitsKeepsItsTime(t *testing.T) {
	d := watched(t, time.Hour)
	must(t, d.State.MarkStaleAndWait(t.Context()))
	h := loadedNow(d)
	must(t, d.State.MarkChanged(t.Context(), h.Loaded+5))
	must(t, d.State.MarkChanged(t.Context(), h.Loaded+9))
	must(t, d.State.MarkStaleAndWait(t.Context()))
	testbed.Equal(t, "the start of the lag", d.State.Judge(h, d.Clock.Now()).LagFrom, h.Loaded+5)
}

func TestACommitDoesNotPutOffTheReloadsOfARefreshAll(t *testing.T) {
	for _, marks := range []string{"c", "cc", "cr", "rc", "crc", "ccr"} {
		t.Run(marks, func(t *testing.T) {
			d := watched(t, time.Hour)
			must(t, d.State.MarkStaleAndWait(t.Context())) // The next marks must wait for this one, and are merged.
			h := loadedNow(d)
			for _, mark := range marks {
				if mark == 'c' {
					must(t, d.State.MarkChanged(t.Context(), h.Loaded+1))
				} else {
					must(t, d.State.MarkStale(t.Context()))
				}
			}
			sandboxtest.Eventually(t, "a lag, and a reload that is due only after a refresh", func() bool {
				poll(t, d.State)
				s := d.State.Judge(h, d.Clock.Now())
				return s.LagFrom == h.Loaded+1 && s.Due == strings.Contains(marks, "r")
			})
		})
	}
}

func TestAChangedValueFallsDueInTimeForItsLoad(t *testing.T) {
	const ms = time.Millisecond
	d := watched(t, time.Second)
	for took, dueAfter := range map[time.Duration]time.Duration{0: 800 * ms, 100 * ms: 650 * ms, 490 * ms: 65 * ms} {
		h := loadedNow(d)
		h.Begun, h.Marked, h.LagFrom = h.Loaded.Add(-took), true, h.Version
		for lag, want := range map[time.Duration][2]bool{dueAfter - ms: {}, dueAfter: {true}, 999 * ms: {true}, 1000 * ms: {true, true}} {
			s := d.State.Judge(h, h.LagFrom.Add(lag))
			if [2]bool{s.Due, s.Late} != want || (!s.Late && s.Until > h.LagFrom.Add(time.Second)) {
				t.Errorf("after %v, a value whose load took %v has the standing %+v", lag, took, s)
			}
		}
	}
}

func TestAChangeOfQueryIsCountedOnceAndStartsNoLag(t *testing.T) {
	f := servers.Fleet(t)
	var d *engine.Dataset
	var old *envelope.Header
	for _, version := range []string{"1", "2"} {
		def := testbed.NewPrices(t, 1).Def()
		def.Version, def.Watch = version, []dataset.Watch{{Table: "skus", Key: []string{"id"}}}
		d = f.Process().Open(def)
		old = loadedNow(d)
		d.State.Register(d.Def, "")
		poll(t, d.State)
		poll(t, d.State)
	}
	if s := d.State.Judge(old, d.Clock.Now()); s.Fresh() || s.LagFrom != 0 {
		t.Errorf("a value of the old query has the standing %+v", s)
	}
	sandboxtest.Eventually(t, "the count", func() bool {
		d.Process.Traffic.Send(t.Context())
		marks, err := d.Process.Traffic.Marks(t.Context(), "sku")
		return err == nil && slices.Equal(marks, []report.MarkCount{{Cause: report.Cause{Reason: report.NewQuery}, Count: 1}})
	})
}
