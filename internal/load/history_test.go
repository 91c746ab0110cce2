package load

import (
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/spec"
)

func TestBatchSizesFollowWhatQueriesTake(t *testing.T) {
	type answer struct {
		ids  int
		took time.Duration
	}
	for name, c := range map[string]struct {
		answers []answer
		want    int
	}{
		"fast queries fill their batches":       {[]answer{{8, time.Millisecond}}, 500},
		"a fixed cost is shared":                {[]answer{{1, 2 * time.Second}, {3, 2 * time.Second}}, 11},
		"a cost for each id is not piled up":    {[]answer{{1, 2 * time.Second}, {3, 6 * time.Second}, {1, 2 * time.Second}}, 1},
		"a stall is not taken for such a cost":  {[]answer{{8, time.Millisecond}, {1, 4 * time.Millisecond}, {500, 2 * time.Second}}, 500},
		"a batch near the timeout gets smaller": {[]answer{{8, time.Millisecond}, {500, 9 * time.Second}}, 416},
	} {
		h := newHistory(&spec.Dataset{Timeout: 10 * time.Second, Batch: 500})
		for _, a := range c.answers {
			h.answered(slices.Repeat([]*flight{{id: "1"}}, a.ids), nil, time.Now(), a.took)
		}
		if got := h.batchSize(); got != c.want {
			t.Errorf("%s: the size is %d, want %d", name, got, c.want)
		}
	}
}
