package memory

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// modest is the most that an account may hold and still use the last quarter of its pool.
const modest = 1 << 20

var (
	// ErrFull means that a pool has no room.
	ErrFull = errors.New("too much work is in flight")
	// ErrPastLimit means that an account would pass its own limit.
	ErrPastLimit = errors.New("the call's other values already take all of its room")
)

// A Pool is room that accounts share. Its last quarter is kept for those that
// hold little, so that a few large ones cannot shut them out.
type Pool struct {
	// Reclaim, if it is set, is called when an account that would hold little, so many
	// bytes, finds no room. It reports whether it has made another give its room back.
	Reclaim func(bytes int) bool

	size int
	used atomic.Int64
}

// NewPool returns a pool of so many bytes.
func NewPool(size int) *Pool { return &Pool{size: size} }

// IsCrowded reports whether over half of the pool is taken.
func (p *Pool) IsCrowded() bool { return int(p.used.Load()) > p.size/2 }

// take takes more bytes for an account that will then hold so many.
func (p *Pool) take(bytes, held int) bool {
	limit := p.size
	if held > modest {
		limit -= p.size / 4
	}
	for {
		used := p.used.Load()
		if int(used)+bytes > limit {
			return false
		}
		if p.used.CompareAndSwap(used, used+int64(bytes)) {
			return true
		}
	}
}

// An Account counts what one holder has taken from a pool. A nil account refuses nothing. It is
// safe for concurrent use.
type Account struct {
	Pool *Pool
	// Own is how much it may hold before it draws on the pool.
	Own int
	// Limit, if set, is the most that it may hold.
	Limit int

	mu   sync.Mutex
	held int
}

// Take adds to what the account holds, or fails with ErrFull or ErrPastLimit.
func (a *Account) Take(bytes int) error {
	if a == nil {
		return nil
	}
	err := a.take(bytes)
	if errors.Is(err, ErrFull) && a.Pool.Reclaim != nil {
		if held := a.Held() + bytes; held <= modest && a.Pool.Reclaim(held) {
			return a.take(bytes)
		}
	}
	return err
}

func (a *Account) take(bytes int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	held := a.held + bytes
	if a.Limit > 0 && held > a.Limit {
		return ErrPastLimit
	}
	if more := a.drawn(held) - a.drawn(a.held); more > 0 && !a.Pool.take(more, held) {
		return ErrFull
	}
	a.held = held
	return nil
}

// Give gives back some of what the account holds.
func (a *Account) Give(bytes int) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.shrink(max(a.held-bytes, 0))
}

// Keep gives back all but so many bytes.
func (a *Account) Keep(bytes int) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.shrink(min(a.held, bytes))
}

// Held returns what the account holds.
func (a *Account) Held() int {
	if a == nil {
		return 0
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held
}

// shrink needs a.mu.
func (a *Account) shrink(held int) {
	if less := a.drawn(a.held) - a.drawn(held); less > 0 {
		a.Pool.used.Add(-int64(less))
	}
	a.held = held
}

// drawn returns how much of held comes from the pool.
func (a *Account) drawn(held int) int { return max(held-a.Own, 0) }

type accountKey struct{}

// WithAccount returns a context whose reads charge an account for the values that they get, and fail
// if it refuses. The caller gives the room back. Without an account, what a caller asks for is its own affair.
func WithAccount(ctx context.Context, a *Account) context.Context {
	return context.WithValue(ctx, accountKey{}, a)
}

// AccountOf returns the account of a context, or nil.
func AccountOf(ctx context.Context) *Account {
	a, _ := ctx.Value(accountKey{}).(*Account)
	return a
}
