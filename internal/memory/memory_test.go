package memory_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/memory"
)

func TestLargeAccountsLeaveRoomForSmallOnes(t *testing.T) {
	pool := memory.NewPool(16 << 20)
	take := func(a *memory.Account, bytes int, want error) {
		t.Helper()
		if err := a.Take(bytes); !errors.Is(err, want) {
			t.Fatalf("taking %d on top of %d gave %v, want %v", bytes, a.Held(), err, want)
		}
	}
	large := &memory.Account{Pool: pool}
	take(large, 12<<20, nil)
	take(large, 1, memory.ErrFull)
	for range 4 {
		take(&memory.Account{Pool: pool}, 1<<20, nil)
	}
	own := &memory.Account{Pool: pool, Own: 100, Limit: 200}
	take(own, 100, nil)
	take(own, 1, memory.ErrFull)
	large.Give(100)
	take(own, 100, nil)
	large.Keep(0)
	take(own, 1, memory.ErrPastLimit)
	own.Keep(0)
	take(large, 8<<20, nil)
	take(large, 1, memory.ErrFull)
}

func TestAMapHoldsFewerLongIDsAndGivesTheirRoomBack(t *testing.T) {
	pool := memory.NewPool(100 << 10)
	fill := func(m *memory.IDMap[int], length int) int {
		for n := 0; ; n++ {
			added := m.Put(strings.Repeat("x", length)+strconv.Itoa(n), n)
			if !added {
				return n
			}
		}
	}
	first, second := memory.NewIDMap[int](pool), memory.NewIDMap[int](pool)
	long := fill(first, 1000)
	if long == 0 || long > 100 || fill(second, 1000) != 0 || !first.Put(first.IDs()[0], -1) {
		t.Fatalf("the maps hold %d and %d long ids", long, second.Len())
	}
	for _, id := range first.IDs() {
		first.Delete(id)
	}
	if short := fill(second, 1); short < 5*long || len(second.Drain()) != short || fill(first, 1000) != long {
		t.Errorf("%d short ids fit, and then %d of %d long ones", short, first.Len(), long)
	}
}

func TestAShareOfAGateLeavesRoomForOthers(t *testing.T) {
	gate := memory.NewGate(100)
	first, second := gate.Half(), gate.Half()
	if first.Enter(t.Context(), 40) != nil || first.TryEnter(20) || !second.TryEnter(50) {
		t.Fatal("a share has taken more than half, or cannot take its own")
	}
	third := gate.Half()
	if third.TryEnter(20) {
		t.Error("the shares have taken more than the whole")
	}
	if second.Leave(50); !third.TryEnter(50) {
		t.Error("a refusal has kept some room")
	}
}
