package store

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
)

const evictionsPeriod = 2 * time.Second

// evictions remembers how many keys the masters had evicted at the last look.
type evictions struct {
	mu      sync.Mutex
	checked time.Time
	count   int64
	known   bool
}

// CheckEvictions logs if Redis is evicting keys, which otherwise shows only as
// loads that should not be needed. It looks in the background, and not often.
func (s *Store) CheckEvictions() {
	e := &s.evictions
	e.mu.Lock()
	defer e.mu.Unlock()
	if time.Since(e.checked) < evictionsPeriod {
		return
	}
	e.checked = time.Now()
	s.Go(func() {
		count, err := s.countEvictions(s.ctx)
		if err != nil {
			return
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.known && count > e.count {
			s.log.Warn("Redis is at maxmemory and is evicting keys; give it more memory, and the policy noeviction", "evicted", count-e.count)
		}
		e.count, e.known = count, true
	})
}

func (s *Store) countEvictions(ctx context.Context) (count int64, err error) {
	masters, err := s.Masters(ctx)
	for _, master := range masters {
		info, err := redisconn.Call(ctx, func(ctx context.Context) (string, error) { return master.Info(ctx, "stats").Result() })
		if err != nil {
			return 0, err
		}
		_, rest, _ := strings.Cut(info, "evicted_keys:")
		number, _, _ := strings.Cut(rest, "\r")
		count += integer(number)
	}
	return count, err
}
