package bloom

import "math"

// The range of false-positive rates that a filter can be sized for.
const (
	MinRate = 0.0001
	MaxRate = 0.5
)

const (
	minBlocks = 4
	headroom  = 1.03
)

// Shape is the size of a filter.
type Shape struct {
	// Blocks is the number of blocks in each shard.
	Blocks int
	// Probes is the number of bits that an id sets.
	Probes int
}

// Size returns the smallest shape that holds 3% more than keys ids at a false-positive
// rate. A rate outside MinRate to MaxRate is taken as the nearer of the two.
func Size(keys int64, rate float64) Shape {
	rate = min(max(rate, MinRate), MaxRate)
	probes, load := 1, capacity(rate, 1)
	for p := 2; p <= MaxProbes; p++ {
		if c := capacity(rate, p); c > load {
			probes, load = p, c
		}
	}
	blocks := math.Ceil(float64(keys) * headroom / Shards / load)
	return Shape{Blocks: max(int(blocks), minBlocks), Probes: probes}
}

// Rate returns the expected false-positive rate of a filter in which the share fill
// of all bits is set.
func Rate(fill float64, shape Shape) float64 {
	switch {
	case fill <= 0:
		return 0
	case fill >= 1:
		return 1
	}
	// Over blocks with a Poisson number of ids, 1-fill = exp(-load * blockFill(1)).
	load := -math.Log1p(-fill) / blockFill(1, shape.Probes)
	return rateAt(load, shape.Probes)
}

// capacity returns the highest mean number of ids in a block that keeps within rate.
func capacity(rate float64, probes int) float64 {
	low, high := 1.0, float64(blockBits)
	for high-low > 0.001 {
		if middle := (low + high) / 2; rateAt(middle, probes) <= rate {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// rateAt returns the false-positive rate when blocks hold load ids on average. The
// crowded blocks make it higher than an unblocked filter's.
func rateAt(load float64, probes int) float64 {
	rate := 0.0
	reach := 8*math.Sqrt(load) + 8 // Blocks further from the mean are too rare to count.
	for ids := max(1, math.Floor(load-reach)); ids < load+reach; ids++ {
		logFactorial, _ := math.Lgamma(ids + 1)
		poisson := math.Exp(ids*math.Log(load) - load - logFactorial)
		rate += poisson * math.Pow(blockFill(ids, probes), float64(probes))
	}
	return min(rate, 1)
}

// blockFill returns the expected share of bits set in a block that holds so many ids.
func blockFill(ids float64, probes int) float64 {
	return 1 - math.Pow(1-1.0/blockBits, ids*float64(probes))
}
