package consistency

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
)

const fullSoak = 10 * time.Minute

var soakFlag = flag.Duration("soak", fullSoak, "how long BenchmarkSoak runs, over all topologies")

// BenchmarkSoak is `make soak`. Its targets grow and shrink with its length.
func BenchmarkSoak(b *testing.B) {
	var reads, faults, violations int
	for _, topology := range topologies() {
		b.Run(string(topology), func(b *testing.B) {
			h := soak(b, topology, *soakFlag/time.Duration(len(topologies())))
			r := check(h, true)
			fmt.Printf("\n%s, seed %d: %d faults, %v\n", topology, *seedFlag, len(h.faults), r)
			reads, faults, violations = reads+r.reads, faults+len(h.faults), violations+r.violations()
			atLeast(b, "answers from the rarest source", float64(slices.Min(r.sources[:])), 1)
			atLeast(b, "reads of costly keys that had to wait if late", float64(r.mustWait), 100)
			atLeast(b, "answers with Latest that needed no load", float64(r.latestCached), 1)
			atLeast(b, "share of the reads of members that were not stale", float64(r.currentMembers)/float64(r.members), 0.5)
			atLeast(b, "reads of members with Latest", float64(r.latestMembers), 1)
			printLag(b, "other processes follow", r.followLags, followLimit)
			printLag(b, "a watched insert is visible", r.newRowLags, newRowLimit)
			for _, p := range h.processes {
				printGrowth(b, p)
			}
		})
	}
	share := float64(*soakFlag) / float64(fullSoak)
	fmt.Printf("\nsoak of %v\n", *soakFlag)
	atLeast(b, "reads", float64(reads), 20e6*share)
	atLeast(b, "faults", float64(faults), 150*share)
	atMost(b, "violations", float64(violations), 0)
}

// soak keeps the first tenth of its time free of faults, to measure how fast changes spread, and so that nothing excuses a lag.
func soak(b *testing.B, topology sandbox.Topology, length time.Duration) history {
	f := startFleet(b, topology, churning(15*time.Second, 10_000), mixedFleet())
	f.underLoad(pastLease, func(n nemesis) {
		end := now() + length
		time.Sleep(max(length/10, 5*time.Second))
		for deck := n.hardDeck(); now() < end; deck = deck[1:] {
			if len(deck) == 0 {
				deck = n.hardDeck()
			}
			if f.Shape == 0 && now() > end-length/2 {
				time.Sleep(recovery)
				n.inject(n.rollOut)
			}
			n.inject(deck[0])
			n.pause(3 * time.Second)
		}
		// Reads stop waiting for late values in an outage. They must wait again once nothing excuses them.
		n.inject(func() fault { return n.withoutPostgres(func() { time.Sleep(2 * maxLag) }) })
		time.Sleep(recovery + 2*waitMemory)
	})
	f.settle(f.Table.size())
	return f.stop()
}

func printLag(b *testing.B, what string, lags []time.Duration, limit time.Duration) {
	if len(lags) == 0 {
		b.Errorf("%s: nothing was measured", what)
		return
	}
	atMost(b, what+", p99 in ms", percentile(lags, 99).Seconds()*1000, limit.Seconds()*1000)
}

// printGrowth compares the medians of a long-lived process's second and last quarters.
func printGrowth(b *testing.B, p process) {
	var heap, goroutines []uint32
	for _, e := range p.events {
		if e.kind == sampled {
			heap, goroutines = append(heap, e.version), append(goroutines, e.key)
		}
	}
	quarter := len(heap) / 4
	if p.Mortal || quarter == 0 {
		return
	}
	compare := func(what string, samples []uint32, noise float64) {
		early, late := float64(percentile(samples[quarter:2*quarter], 50)), float64(percentile(samples[3*quarter:], 50))
		atMost(b, fmt.Sprintf("%s: %s, from %.0f to", p.Name, what, early), late, early*1.2+noise)
	}
	compare("live heap in KB", heap, 1024)
	compare("goroutines", goroutines, 10)
}

func atLeast(b *testing.B, what string, got, limit float64) {
	printFigure(b, what, got, "at least", limit, got >= limit)
}

func atMost(b *testing.B, what string, got, limit float64) {
	printFigure(b, what, got, "at most", limit, got <= limit)
}

func printFigure(b *testing.B, what string, got float64, bound string, limit float64, met bool) {
	mark := "ok"
	if !met {
		mark = "MISSED"
		b.Fail()
	}
	fmt.Printf("  %-56s %12.3f  %-6s (%s %.1f)\n", what, got, mark, bound, limit)
}
