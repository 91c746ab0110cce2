package lab

import (
	"testing"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
)

func TestVerdictFollowsTheFigures(t *testing.T) {
	for _, c := range []struct {
		keys, lag pair[int64]
		reads     pair[readStats]
		want      string
	}{
		{keys: pair[int64]{100, 300}, lag: pair[int64]{50, 990}, want: "everwarm loaded fewer lots, and lagged less."},
		{keys: pair[int64]{350, 300}, lag: pair[int64]{1500, 990}, want: "everwarm loaded more lots, and lagged more."},
		{keys: pair[int64]{290, 300}, lag: pair[int64]{0, 0}, want: "everwarm loaded about as many lots, and lagged about as much."},
		{keys: pair[int64]{0, 300}, reads: pair[readStats]{{failed: 1}, {}}, want: "Some reads failed, so the figures do not compare."},
	} {
		if got := verdict(c.keys, c.lag, c.reads); got != c.want {
			t.Errorf("keys %v, lag %v: %q, want %q", c.keys, c.lag, got, c.want)
		}
	}
}

func TestLagCountsFromTheFirstMissedCommit(t *testing.T) {
	start := time.Now()
	commits := commitLog{finished: map[bid]time.Time{
		{lot: 1, number: 1}: start,
		{lot: 1, number: 2}: start.Add(300 * time.Millisecond),
		{lot: 1, number: 3}: start.Add(2 * time.Second),
		{lot: 2, number: 4}: start,
	}}
	for seen, want := range []time.Duration{time.Second, 700 * time.Millisecond, 0, 0} {
		if got := commits.lag(1, shop.Lot{Bids: int64(seen)}, start.Add(time.Second)); got != want {
			t.Errorf("a read that saw %d bids lags by %s, want %s", seen, got, want)
		}
	}
}
