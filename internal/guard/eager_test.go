package guard_test

import (
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
)

func (g gate) room(name string) time.Duration {
	g.t.Helper()
	room, err := g.Guard.EagerRoom(g.t.Context(), name)
	must(g.t, err)
	return room
}

func (g gate) spend(name string, took time.Duration) {
	g.t.Helper()
	_, err := g.Guard.SpendEager(g.t.Context(), name, took)
	must(g.t, err)
}

func TestDatasetsShareTheEagerBurstEvenly(t *testing.T) {
	g := newGate(t)
	testbed.Equal(t, "the whole burst", g.room("a"), time.Second)
	g.spend("a", time.Hour)
	testbed.Equal(t, "the rooms", []time.Duration{g.room("a"), g.room("b")}, []time.Duration{0, time.Second / 2})
	g.spend("b", time.Hour)
	g.spend("c", time.Hour)
	testbed.Equal(t, "the room of a fourth", g.room("d"), time.Second/4)
}

func TestTheEagerBudgetComesBackAtItsRate(t *testing.T) {
	f := servers.Fleet(t)
	g := gate{f.ProcessOn(sandboxtest.Client(t, f.Redis), engine.Config{Guard: dataset.Guard{MaxEager: 2}}), t}
	began := time.Now()
	g.spend("a", time.Hour)
	g.spend("b", 500*time.Millisecond)
	other := gate{f.Process(), t} // It has the default rate, but goes by that of those who spend.
	sandboxtest.Eventually(t, "the debt to be paid off", func() bool { return other.room("b") == time.Second/2 })
	if took := time.Since(began); took < 490*time.Millisecond {
		t.Errorf("half of the rate has paid off 500 ms in %v", took)
	}
}
