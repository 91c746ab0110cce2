package main

import (
	"math/rand/v2"
	"slices"
)

// seeded returns one of many streams of random numbers, each of which is the same in every trial.
func seeded(stream int) *rand.Rand { return rand.New(rand.NewPCG(5, uint64(stream))) }

// A lottery draws ids with uneven chances. It holds the running total of their weights.
type lottery []float64

// newLottery makes a lottery of the ids below n.
func newLottery(n int, weight func(id int) float64) lottery {
	l, total := make(lottery, n), 0.0
	for id := range l {
		total += weight(id)
		l[id] = total
	}
	return l
}

func (l lottery) draw(random *rand.Rand) int64 {
	id, _ := slices.BinarySearch(l, random.Float64()*l[len(l)-1])
	return int64(id)
}
