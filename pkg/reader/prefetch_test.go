package reader

import (
	"testing"
	"time"

	"github.com/everwarm/everwarm/pkg/envelope"
)

func TestReadsEarnAFewLoadsForAWhile(t *testing.T) {
	for _, c := range []struct {
		name          string
		reads         int
		between, then time.Duration
		loads         int
	}{
		{"no read", 0, time.Second, 0, 0},
		{"one read", 1, time.Second, 0, 1},
		{"a burst of reads", 100, time.Millisecond, 0, 1},
		{"two reads", 2, time.Second, 0, 2},
		{"steady reads", 100, time.Second, 0, maxCredit},
		{"reads that have ended", 100, time.Second, beingRead, 0},
	} {
		e, now := new(entry[int]), wallClock()
		for range c.reads {
			now = now.Add(c.between)
			e.noteRead(int64(now))
		}
		loads := 0
		for ; e.expectsRead(now.Add(c.then)) && loads < 100; loads++ {
			marked, loaded := e.copy(), &entry[int]{header: envelope.Header{Loaded: e.header.Loaded + 1}}
			marked.inherit(e)
			loaded.inherit(marked)
			e = loaded
		}
		if loads != c.loads {
			t.Errorf("after %s, the key is loaded %d times with no further read, want %d", c.name, loads, c.loads)
		}
	}
}
