package command

import (
	"testing"
	"time"
)

func TestProgressLine(t *testing.T) {
	for _, c := range []struct {
		done, total int
		want        string
	}{
		{0, 0, "working  2s"},
		{500, 0, "500 ids  250/s  2s"},
		{500, 400, "500 ids  250/s  2s"}, // rows were added after the count
		{0, 400, "░░░░░░░░░░░░░░░░░░░░░░░░   0%  0/400"},
		{100, 400, "██████░░░░░░░░░░░░░░░░░░  25%  100/400  50/s  6s left"},
	} {
		if got := progressLine(c.done, c.total, 2*time.Second); got != c.want {
			t.Errorf("%d of %d: got %q, want %q", c.done, c.total, got, c.want)
		}
	}
}
