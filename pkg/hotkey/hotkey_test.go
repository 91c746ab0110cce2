package hotkey_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

func TestCoverIsTheFewestCopiesThatSpreadOverEveryMaster(t *testing.T) {
	for _, masters := range []int{1, 2, 3, 6, 16} {
		masterOf := func(key string) int { return redisconn.Slot(key) * masters / 16384 }
		router := &hotkey.Router{KeyPrefix: "sku:", Topology: func() (int, func(string) int) { return masters, masterOf }}
		for i := range 50 {
			id := fmt.Sprint(i * 7919)
			n := router.Cover(id)
			groups := router.Spread(id, n)
			if len(groups) != masters || len(router.Spread(id, n-1)) == masters || len(slices.Concat(groups...)) != int(n) {
				t.Fatalf("%d copies on %d masters: %v", n, masters, groups)
			}
			for _, group := range groups {
				if slices.ContainsFunc(group, func(c string) bool { return masterOf(c) != masterOf(group[0]) }) {
					t.Fatalf("%v spans masters", group)
				}
			}
		}
	}
}

func TestDetectorFindsHotKeysInALongTailAndNeverOvercounts(t *testing.T) {
	random, detector, truth := rand.New(rand.NewPCG(3, 4)), new(hotkey.Detector[int]), map[int]int{}
	for range 100_000 {
		key := 10 + random.IntN(1e6)
		if random.IntN(10) == 0 {
			key = random.IntN(10)
		}
		detector.Add(key)
		truth[key]++
	}
	top := detector.Drain(100)
	if len(top) != 100 {
		t.Fatalf("Drain(100) = %v", top)
	}
	for key, n := range top {
		if n > truth[key] {
			t.Errorf("key %d: counted %d times, seen %d times", key, n, truth[key])
		}
	}
	for key := range 10 {
		if top[key] < truth[key]/2 {
			t.Errorf("hot key %d: counted %d times, seen %d times", key, top[key], truth[key])
		}
	}
	detector.Add(7)
	if got := detector.Drain(100); !maps.Equal(got, map[int]int{7: 1}) {
		t.Errorf("after a drain: %v", got)
	}
}

func TestDetectorCanBeDrainedWhileItCounts(t *testing.T) {
	detector, total := new(hotkey.Detector[string]), int64(0)
	var adding sync.WaitGroup
	var added atomic.Int64
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	for range 4 {
		adding.Go(func() {
			for ctx.Err() == nil {
				added.Add(1)
				detector.Add("hot")
			}
		})
	}
	// A drain counts only if it found something, and keys were added while it ran.
	overlaps := 0
	for overlaps < 10 && ctx.Err() == nil {
		before := added.Load()
		n := detector.Drain(1)["hot"]
		if total += int64(n); n > 0 && added.Load() > before {
			overlaps++
		}
	}
	stop()
	adding.Wait()
	if total += int64(detector.Drain(1)["hot"]); overlaps < 10 || total > added.Load() {
		t.Errorf("counted %d of %d, with %d drains beside adds", total, added.Load(), overlaps)
	}
}

// newRouter has copy 1 on one master, and all others on a second.
func newRouter() *hotkey.Router {
	return &hotkey.Router{Topology: func() (int, func(string) int) {
		return 2, func(key string) int { return min(strings.Compare(key, "id:1"), 1) }
	}}
}

func at(t envelope.Time) func() envelope.Time { return func() envelope.Time { return t } }

func TestRouterOffersOnlyTheNewestVersionUntilItsDeadline(t *testing.T) {
	random, router := rand.New(rand.NewPCG(5, 6)), newRouter()
	router.Observe("id", &envelope.Header{Version: 1, Copies: 1}, router.Ticket(), at(5))
	newest := envelope.Time(1)
	deadlines := map[envelope.Time]envelope.Time{} // of the versions read from the main key
	for now := range envelope.Time(5000) {
		key, version := router.Pick("id", at(now))
		if want := now < deadlines[newest]; (key != "") != want || (want && version != newest) {
			t.Fatalf("at %d: Pick = %q, %d; want %d, %t", now, key, version, newest, want)
		}
		switch version := max(1, newest+envelope.Time(random.IntN(4))-2); random.IntN(4) {
		case 0:
			router.Hear("id", version)
			newest = max(newest, version)
		case 1:
			router.Observe("id", &envelope.Header{Version: version, Copies: 1}, router.Ticket(), at(now+5))
			newest, deadlines[version] = max(newest, version), now+5
		}
	}
}

func TestAReadThatBeganBeforeItsRouteDoesNotOpenIt(t *testing.T) {
	router, main := newRouter(), &envelope.Header{Version: 1, Copies: 1}
	early := router.Ticket()
	for range 2 {
		router.Observe("id", main, early, at(5))
	}
	if key, _ := router.Pick("id", at(0)); key != "" {
		t.Errorf("the route offers %s", key)
	}
}

func TestRouterGivesEachMasterTheSameShare(t *testing.T) {
	router := newRouter()
	for range 2 {
		router.Observe("id", &envelope.Header{Version: 1, Copies: 4}, router.Ticket(), at(1))
	}
	picks := map[string]int{}
	for range 6000 {
		key, _ := router.Pick("id", at(0))
		picks[key]++
	}
	for key, want := range map[string]int{"id:1": 3000, "id:2": 1000, "id:3": 1000, "id:4": 1000} {
		if got := picks[key]; got < want-300 || got > want+300 {
			t.Errorf("%s was picked %d times, want about %d", key, got, want)
		}
	}
}
