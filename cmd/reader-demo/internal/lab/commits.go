package lab

import (
	"sync"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
)

// commitLog knows when each bid was committed. It is safe for concurrent use.
type commitLog struct {
	mu       sync.Mutex
	finished map[bid]time.Time
}

// bid names a commit by its lot, and by how many bids the lot had after it.
type bid struct{ lot, number int64 }

func newCommitLog() *commitLog { return &commitLog{finished: map[bid]time.Time{}} }

// add notes that a commit has just finished.
func (c *commitLog) add(b bid) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished[b] = time.Now()
}

// lag returns how long before a read began the first commit that it missed had finished.
// It is zero if the read saw every commit that had finished by then.
func (c *commitLog) lag(id int64, seen shop.Lot, began time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	finished, ok := c.finished[bid{lot: id, number: seen.Bids + 1}]
	if !ok {
		return 0
	}
	return max(began.Sub(finished), 0)
}
