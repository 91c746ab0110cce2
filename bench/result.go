package main

import (
	"fmt"
	"slices"
	"time"
)

// A result holds a row's figures from every round.
type result struct {
	row
	rounds  int
	took    time.Duration
	figures []string // in the order in which they were first reported
	samples map[cell][]float64
}

type cell struct{ contestant, figure string }

func (r *result) add(contestant string, figures []figure) {
	for _, f := range figures {
		if !slices.Contains(r.figures, f.Name) {
			r.figures = append(r.figures, f.Name)
		}
		c := cell{contestant, f.Name}
		r.samples[c] = append(r.samples[c], f.Value)
	}
}

// A verdict compares a target with what was measured.
type verdict struct {
	target
	samples []float64 // the figure, or the ratio, in each round
}

// verdicts leaves out the targets whose contestants did not run.
func (r *result) verdicts() []verdict {
	var verdicts []verdict
	for _, t := range r.targets {
		v := verdict{t, slices.Clone(r.samples[cell{t.of, t.figure}])}
		switch v.against {
		case bestPeer:
			v.against = r.bestPeer(t.figure)
		case fastestPeer:
			v.against = r.bestPeer(readRate)
		}
		others := r.samples[cell{v.against, t.figure}]
		if len(v.samples) == 0 || (t.against != "" && len(others) == 0) {
			continue
		}
		for round, other := range others {
			v.samples[round] /= other
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

func (r *result) bestPeer(figure string) (name string) {
	var best float64
	for _, c := range r.contestants {
		if samples := r.samples[cell{c.name, figure}]; c.role == peer && len(samples) > 0 && median(samples) > best {
			name, best = c.name, median(samples)
		}
	}
	return name
}

func (v verdict) met() bool {
	if v.atMost {
		return median(v.samples) <= v.bound
	}
	return median(v.samples) >= v.bound
}

// subject says what is measured, as in "ops/s: everwarm / sturdyc".
func (v verdict) subject() string {
	if v.against != "" {
		return fmt.Sprintf("%s: %s / %s", v.figure, v.of, v.against)
	}
	return v.figure + ": " + v.of
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
