package hotkey_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

func TestSlotAgreesWithRedis(t *testing.T) {
	rdb := sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{Topology: sandbox.Cluster}))
	keys := []string{"", "sku:1001", "rebuild:{sku:1001}", "{}", "{}{a}", "{{a}}", "a{b", "a}b{c}", "{a}{b}"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		key := make([]byte, random.IntN(20))
		for i := range key {
			key[i] = []byte{'{', '}', 'a', byte(random.Uint32()), byte(random.Uint32())}[random.IntN(5)]
		}
		keys = append(keys, string(key))
	}
	for _, key := range keys {
		want, err := rdb.ClusterKeySlot(t.Context(), key).Result()
		if got := hotkey.Slot(key); err != nil || int64(got) != want {
			t.Fatalf("Slot(%q) = %d; Redis says %d, %v", key, got, want, err)
		}
	}
}

func FuzzSlot(f *testing.F) {
	f.Add("rebuild:", "sku:1", "}x{")
	f.Add("}", "\xff", "")
	f.Fuzz(func(t *testing.T, before, tag, after string) {
		got := hotkey.Slot(before + "{" + tag + "}" + after)
		if got < 0 || got >= hotkey.Slots {
			t.Fatalf("slot %d", got)
		}
		if tag != "" && !strings.Contains(before, "{") && !strings.Contains(tag, "}") && got != hotkey.Slot(tag) {
			t.Fatalf("the tag %q does not decide the slot", tag)
		}
	})
}

func TestCoverIsTheFewestCopiesThatSpreadOverEveryMaster(t *testing.T) {
	for _, masters := range []int{1, 2, 3, 6, 16} {
		topology := &hotkey.Topology{Masters: make([]string, masters)}
		for slot := range topology.Owner {
			topology.Owner[slot] = uint16(slot * masters / hotkey.Slots)
		}
		for id := range 50 {
			key := fmt.Sprint("sku:", id*7919)
			n := topology.Cover(key, 127)
			groups := topology.Spread(key, n)
			if len(groups) != masters || len(topology.Spread(key, n-1)) == masters || len(slices.Concat(groups...)) != n {
				t.Fatalf("%d copies on %d masters: %v", n, masters, groups)
			}
			for _, group := range groups {
				if slices.ContainsFunc(group, func(c string) bool { return topology.Master(c) != topology.Master(group[0]) }) {
					t.Fatalf("%v spans masters", group)
				}
			}
			if got := topology.Cover(key, 2); got != min(n, 2) {
				t.Fatalf("with a limit of 2, Cover = %d", got)
			}
		}
	}
}

func TestSketchFindsHotKeysInALongTailAndNeverOvercounts(t *testing.T) {
	random, sketch, truth := rand.New(rand.NewPCG(3, 4)), hotkey.NewSketch[int](), map[int]int{}
	for range 100_000 {
		key := 10 + random.IntN(1e6)
		if random.IntN(10) == 0 {
			key = random.IntN(10)
		}
		sketch.Add(key)
		truth[key]++
	}
	top := sketch.Drain(100)
	if len(top) != 100 || !slices.IsSortedFunc(top, func(a, b hotkey.Count[int]) int { return b.N - a.N }) {
		t.Fatalf("Drain(100) = %v", top)
	}
	for i, c := range top {
		if c.N > truth[c.Key] || (i < 10 && (c.Key >= 10 || c.N < truth[c.Key]/2)) {
			t.Errorf("place %d: %+v, seen %d times", i, c, truth[c.Key])
		}
	}
	sketch.Add(7)
	if got := sketch.Drain(100); !slices.Equal(got, []hotkey.Count[int]{{Key: 7, N: 1}}) {
		t.Errorf("after a drain: %v", got)
	}
}

func TestSketchCanBeDrainedWhileItCounts(t *testing.T) {
	sketch, total := hotkey.NewSketch[string](), 0
	var adding sync.WaitGroup
	for range 4 {
		adding.Go(func() {
			for range 5000 {
				sketch.Add("hot")
			}
		})
	}
	for i := range 10 {
		if i == 9 {
			adding.Wait()
		}
		for _, c := range sketch.Drain(1) {
			total += c.N
		}
	}
	if total == 0 || total > 20_000 {
		t.Errorf("counted %d of 20,000", total)
	}
}

func TestRouteOffersOnlyTheNewestVersionUntilItsDeadline(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var route hotkey.Route[int64]
	var newest int64
	deadlines := map[int64]int64{} // of the confirmed versions
	for now := range int64(5000) {
		_, version, ok := route.Pick(now)
		if want := now < deadlines[newest]; ok != want || (ok && version != newest) {
			t.Fatalf("at %d: Pick = %d, %t; want %d, %t", now, version, ok, newest, want)
		}
		switch version := max(1, newest+random.Int64N(4)-2); random.IntN(4) {
		case 0:
			route.Hear(version)
			newest = max(newest, version)
		case 1:
			route.Confirm(version, now+5, [][]string{{"copy"}})
			newest, deadlines[version] = max(newest, version), now+5
		}
	}
}

func TestRouteGivesEachMasterTheSameShare(t *testing.T) {
	var route hotkey.Route[int64]
	route.Confirm(1, 1, [][]string{{"alone"}, {"a", "b", "c"}})
	picks := map[string]int{}
	for range 6000 {
		key, _, _ := route.Pick(0)
		picks[key]++
	}
	for key, want := range map[string]int{"alone": 3000, "a": 1000, "b": 1000, "c": 1000} {
		if got := picks[key]; got < want-300 || got > want+300 {
			t.Errorf("%s was picked %d times, want about %d", key, got, want)
		}
	}
}
