package bloom_test

import (
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/bloom"
)

// stored is a filter as a reader finds it.
type stored struct {
	shape  bloom.Shape
	shards [bloom.Shards]string
}

func build(keys int, rate float64, id func(int) string) *stored {
	s := &stored{shape: bloom.Size(int64(keys), rate)}
	f := bloom.NewBitmap(s.shape)
	for i := range keys {
		f.Add(id(i))
	}
	for i := range s.shards {
		s.shards[i] = string(f.Shard(i))
	}
	return s
}

func (s *stored) has(id string) bool {
	h := bloom.Sum(id)
	shard := s.shards[h.Shard()]
	start := int(h.Block()%uint32(len(shard)/bloom.BlockSize)) * bloom.BlockSize
	return h.In(shard[start:start+bloom.BlockSize], s.shape.Probes)
}

// sampledRate looks up so many ids that were never added.
func (s *stored) sampledRate(trials int) float64 {
	hits := 0
	for i := range trials {
		if s.has(strconv.Itoa(-1 - i)) {
			hits++
		}
	}
	return float64(hits) / float64(trials)
}

// measure returns the share of bits set, and the exact chance that random probes of
// a random block all hit. That needs no millions of lookups at a low rate.
func (s *stored) measure() (fill, rate float64) {
	blocks := float64(bloom.Shards * s.shape.Blocks)
	for _, shard := range s.shards {
		for ; shard != ""; shard = shard[bloom.BlockSize:] {
			set := 0
			for i := range bloom.BlockSize {
				set += bits.OnesCount8(shard[i])
			}
			share := float64(set) / (8 * bloom.BlockSize)
			fill += share / blocks
			rate += math.Pow(share, float64(s.shape.Probes)) / blocks
		}
	}
	return fill, rate
}

func near(got, want, tolerance float64) bool { return math.Abs(got/want-1) <= tolerance }

// Filters in Redis outlive a release, so these values must never change.
func TestHashIsStable(t *testing.T) {
	for id, want := range map[string]string{
		"":    "239 1373170073 [68 210 171 410 207 448 417 298 455 455 336 245 98 18 482 44]",
		"a":   "210 2844552795 [355 124 1 156 173 278 223 186 118 274 47 61 7 51 181 161]",
		"abc": "68 2910259609 [183 491 415 486 421 378 465 246 208 508 296 214 34 469 427 351]",
	} {
		h := bloom.Sum(id)
		if got := fmt.Sprint(h.Shard(), h.Block(), h.Bits()); got != want {
			t.Errorf("Sum(%q) = %s, want %s", id, got, want)
		}
	}
}

func TestBitsAreInRedisOrder(t *testing.T) {
	h := bloom.Sum("1001")
	want := []byte(strings.Repeat("0", 512))
	positions := h.Bits()
	for _, bit := range positions[:5] {
		want[bit] = '1'
	}
	f := bloom.NewBitmap(bloom.Shape{Blocks: 7, Probes: 5})
	f.Add("1001")
	var got strings.Builder
	for _, b := range f.Shard(h.Shard())[h.Block()%7*bloom.BlockSize:][:bloom.BlockSize] {
		fmt.Fprintf(&got, "%08b", b)
	}
	if got.String() != string(want) {
		t.Errorf("block is\n%s, want\n%s", &got, want)
	}
}

func TestNoFalseNegatives(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		ids := make([]string, 1+rng.IntN(10_000))
		for i := range ids {
			ids[i] = strings.Repeat(string(rng.Int32N(0x3000)), rng.IntN(40))
		}
		s := build(len(ids), bloom.MinRate*math.Pow(5000, rng.Float64()), func(i int) string { return ids[i] })
		for _, id := range ids {
			if !s.has(id) {
				t.Fatalf("%+v lost %q", s.shape, id)
			}
		}
	}
}

func TestDoubtRulesNothingOut(t *testing.T) {
	h, empty := bloom.Sum("1"), string(make([]byte, bloom.BlockSize))
	if h.In(empty, 7) {
		t.Error("an empty block holds an id")
	}
	if !h.In("", 7) || !h.In(empty[1:], 7) || !h.In(empty, -1) || !h.In(empty, bloom.MaxProbes+1) {
		t.Error("a malformed block or probe count ruled an id out")
	}
}

func TestLargeSetsMeetTheRate(t *testing.T) {
	for rate, keys := range map[float64]int{0.5: 2e6, 0.1: 1e6, 0.03: 5e5, 0.01: 5e5, 0.001: 5e5, 0.0001: 2e6} {
		s := build(keys, rate, strconv.Itoa)
		fill, measured := s.measure()
		t.Logf("%+v: %.3f of the rate %v", s.shape, measured/rate, rate)
		if measured > rate || !near(measured, rate, 0.2) {
			t.Errorf("rate %v: measured %v", rate, measured)
		}
		if estimate := bloom.Rate(fill, s.shape); !near(estimate, measured, 0.15) {
			t.Errorf("rate %v: Rate = %v, measured %v", rate, estimate, measured)
		}
		if rate < 0.001 {
			continue
		}
		if sampled := s.sampledRate(int(1000 / rate)); !near(sampled, measured, 0.1) {
			t.Errorf("rate %v: lookups gave %v, the bits %v", rate, sampled, measured)
		}
	}
}

func TestSmallSetsStayUnderTheRate(t *testing.T) {
	for _, rate := range []float64{0.5, 0.01, 0.0001} {
		for _, keys := range []int{0, 1, 100, 10_000, 23_000, 50_000} {
			if _, measured := build(keys, rate, strconv.Itoa).measure(); measured > rate {
				t.Errorf("%d keys at rate %v: measured %v", keys, rate, measured)
			}
		}
	}
}

func TestSizeLimits(t *testing.T) {
	if size := bloom.Size(100e6, 0.03).Blocks * bloom.BlockSize; size > 393_000 {
		t.Errorf("100M keys at 3%% take %d bytes a shard", size)
	}
	if blocks := bloom.Size(0, 0.01).Blocks; blocks != 4 {
		t.Errorf("no keys take %d blocks, want 4", blocks)
	}
	if bloom.Size(1e7, 0) != bloom.Size(1e7, bloom.MinRate) || bloom.Size(1e7, 1) != bloom.Size(1e7, bloom.MaxRate) {
		t.Error("a rate out of range is not taken as the nearest in range")
	}
}

func TestRateRisesFromZeroToOne(t *testing.T) {
	for _, probes := range []int{1, 7, bloom.MaxProbes} {
		shape := bloom.Shape{Blocks: 4, Probes: probes}
		if bloom.Rate(0, shape) != 0 || bloom.Rate(1, shape) != 1 {
			t.Errorf("%d probes: the ends are not 0 and 1", probes)
		}
		for i := range 100 {
			if low, high := bloom.Rate(float64(i)/100, shape), bloom.Rate(float64(i+1)/100, shape); !(low < high) {
				t.Errorf("%d probes: the rate goes from %v to %v past %d%% full", probes, low, high, i)
			}
		}
	}
}

func TestAddDoesNotAllocate(t *testing.T) {
	f := bloom.NewBitmap(bloom.Size(1000, 0.01))
	if n := testing.AllocsPerRun(100, func() { f.Add("1001") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkAdd(b *testing.B) {
	ids := make([]string, 1<<20)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	f := bloom.NewBitmap(bloom.Size(int64(len(ids)), 0.01))
	for i := 0; b.Loop(); i++ {
		f.Add(ids[i%len(ids)])
	}
}
