package change

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// pendingInvalidations holds the ids for which this process knows more than Redis
// does: it loaded them while Redis was down, or its Invalidate failed. It invalidates
// each in Redis before it believes Redis about it again, so that it never goes back to
// an older value.
type pendingInvalidations struct {
	any atomic.Bool // a goroutine retries while it is set

	mu     sync.Mutex
	serial uint64
	ids    *memory.IDMap[uint64] // the serial of each id's latest addition
}

// InvalidateLater has ids invalidated when Redis is back, and drops what this
// process has cached of them from before asOf. It fails if too many are pending.
func (c *Changer) InvalidateLater(ids []string, asOf envelope.Time) error {
	p := &c.pending
	p.mu.Lock()
	p.serial++
	full := false
	for _, id := range ids {
		added := p.ids.Put(id, p.serial)
		full = full || !added
	}
	if !p.any.Swap(true) {
		c.conn.Tasks.Go(c.retryUntilDone)
	}
	p.mu.Unlock()

	removed := make([]notify.Announcement, len(ids))
	for i, id := range ids {
		removed[i] = notify.Announcement{Kind: notify.Removed, ID: id, Version: asOf, Estimated: true}
	}
	c.topic.Hear(removed...)
	if full {
		return fmt.Errorf("%w for so long that too many ids wait to be invalidated", redisconn.ErrRedis)
	}
	return nil
}

// Pending reports whether an id's invalidation has yet to reach Redis.
func (c *Changer) Pending(id string) bool {
	p := &c.pending
	if !p.any.Load() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, pending := p.ids.Get(id)
	return pending
}

// Get reads as Entries.Get does, but first checks for pending invalidations. If Redis
// answers for such an id, Get repeats the invalidation, so the read misses.
func (c *Changer) Get(ctx context.Context, reads []store.Read) { c.GetEach(ctx, reads, func(int) {}) }

// GetEach is Get in the manner of Entries.GetEach.
func (c *Changer) GetEach(ctx context.Context, reads []store.Read, arrived func(int)) {
	var suspects []int
	for i := 0; c.pending.any.Load() && i < len(reads); i++ {
		if c.Pending(reads[i].ID) {
			suspects = append(suspects, i)
		}
	}
	c.entries.GetEach(ctx, reads, func(i int) {
		if _, suspect := slices.BinarySearch(suspects, i); suspect && reads[i].Err == nil {
			reads[i].Raw = ""
		} else {
			arrived(i)
		}
	})
	suspects = slices.DeleteFunc(suspects, func(i int) bool { return reads[i].Err != nil })
	if len(suspects) == 0 {
		return
	}
	ids := make([]string, len(suspects))
	for n, i := range suspects {
		ids[n] = reads[i].ID
	}
	err := c.retry(ctx, ids)
	for _, i := range suspects {
		reads[i].Err = err
		arrived(i)
	}
}

// retry invalidates ids, and forgets those that were not added again meanwhile.
func (c *Changer) retry(ctx context.Context, ids []string) error {
	p := &c.pending
	p.mu.Lock()
	serial := p.serial
	p.mu.Unlock()
	if _, err := c.send(ctx, store.Invalidate(), ids); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		if added, _ := p.ids.Get(id); added <= serial {
			p.ids.Delete(id)
		}
	}
	return nil
}

// retryUntilDone tries all pending ids at each heartbeat at which Redis answers.
func (c *Changer) retryUntilDone() {
	p, ctx := &c.pending, c.conn.Tasks.Context()
	for background.Sleep(ctx, fleet.Heartbeat) {
		if _, err := c.state.Poll(ctx); err != nil {
			continue
		}
		p.mu.Lock()
		ids := p.ids.IDs()
		if len(ids) == 0 {
			p.any.Store(false)
			p.mu.Unlock()
			return
		}
		p.mu.Unlock()
		for chunk := range slices.Chunk(ids, redisconn.MaxItems) {
			if c.retry(ctx, chunk) != nil {
				break
			}
		}
	}
}
