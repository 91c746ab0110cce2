package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/everwarm/everwarm/pkg/envelope"
)

const maxDebts = 500_000

// debts are the ids for which this process knows more than Redis does: it
// loaded them while Redis was away, or its Invalidate failed. It invalidates
// each in Redis before it reads it from there again, so it never goes back.
type debts struct {
	any atomic.Bool

	mu     sync.Mutex
	serial uint64
	ids    map[string]uint64 // when each was last owed
}

// Owe records a debt for each id, and drops what this process has cached of it
// from before asOf. It fails if too many ids are owed.
func (d *Dataset) Owe(ids []string, asOf envelope.Time) error {
	d.debts.mu.Lock()
	full := len(d.debts.ids) >= maxDebts
	if !full {
		if d.debts.ids == nil {
			d.debts.ids = map[string]uint64{}
		}
		d.debts.serial++
		for _, id := range ids {
			d.debts.ids[strings.Clone(id)] = d.debts.serial
		}
		d.debts.any.Store(true)
	}
	d.debts.mu.Unlock()

	for _, id := range ids {
		d.Hear(id, asOf)
	}
	if full {
		return fmt.Errorf("%w for so long that %d ids wait to be invalidated", ErrRedis, maxDebts)
	}
	return nil
}

// Owes reports whether Redis must not be trusted for an id until it is settled.
func (d *Dataset) Owes(id string) bool {
	if !d.debts.any.Load() {
		return false
	}
	d.debts.mu.Lock()
	defer d.debts.mu.Unlock()
	return d.debts.ids[id] != 0
}

// settle invalidates ids, and forgets their debts unless they were owed again meanwhile.
func (d *Dataset) settle(ctx context.Context, ids []string) error {
	d.debts.mu.Lock()
	serial := d.debts.serial
	d.debts.mu.Unlock()
	if _, err := d.Change(ctx, Invalidate, ids); err != nil {
		return err
	}
	d.debts.mu.Lock()
	defer d.debts.mu.Unlock()
	for _, id := range ids {
		if d.debts.ids[id] <= serial {
			delete(d.debts.ids, id)
		}
	}
	if len(d.debts.ids) == 0 {
		d.debts.ids = nil
		d.debts.any.Store(false)
	}
	return nil
}

// settleAll pays what is owed, until Redis fails.
func (d *Dataset) settleAll() {
	d.debts.mu.Lock()
	ids := slices.Collect(maps.Keys(d.debts.ids))
	d.debts.mu.Unlock()
	for chunk := range slices.Chunk(ids, maxItems) {
		if d.settle(d.s.ctx, chunk) != nil {
			return
		}
	}
}
