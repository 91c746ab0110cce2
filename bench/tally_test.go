package main

import (
	"testing"
	"time"
)

func TestTallyFindsMissedCommits(t *testing.T) {
	second := func(n int64) time.Time { return time.Unix(n, 0) }
	votes := make(tally, 2)
	votes.record(0, 11, second(1))
	votes.record(0, 13, second(3))
	votes.record(0, 12, second(4)) // This writer was slow to report.

	for _, c := range []struct {
		name              string
		id, count, before int64
		want              bool
	}{
		{"an id that was never written", 1, 0, 9, false},
		{"the latest count", 0, 13, 9, false},
		{"only recent commits are missed", 0, 11, 2, false},
		{"an old commit is missed behind recent ones", 0, 10, 2, true},
		{"a count that was reported out of order", 0, 12, 9, true},
	} {
		if got := votes.exceeded(c.id, c.count, second(c.before)); got != c.want {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
