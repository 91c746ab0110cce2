package reader

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Entry is a value, and how it was served.
type Entry[V any] struct {
	Value V
	// Age is the time since the value was loaded.
	Age time.Duration
	// Stale says that the value is past its TTL, has been marked by a commit or a refresh, comes from
	// Fallback, or could not be confirmed because Redis or the change feed is out of reach.
	Stale  bool
	Source Source
	// FreshFor is how long until the value is past its TTL. It is zero if the
	// value is stale, or if the filter answered.
	FreshFor time.Duration
}

// Source is where a read found its answer.
type Source uint8

// The sources.
const (
	FromLocal    = Source(dataset.ReadLocal)
	FromRedis    = Source(dataset.ReadRedis)
	FromLoad     = Source(dataset.ReadLoad)
	FromFilter   = Source(dataset.ReadFilter)
	FromFallback = Source(dataset.ReadFallback)
	fromNowhere  = Source(dataset.ReadFailed)
)

func (s Source) String() string {
	return [...]string{"local", "redis", "load", "filter", "fallback", "none"}[min(s, fromNowhere)]
}

// Lookup reads as Get does, and also says how old the value is and where it came from.
func (r *Reader[K, V]) Lookup(ctx context.Context, key K) (Entry[V], error) {
	wasCutOff := r.cutOff()
	a := answer[V]{entry: r.hit(ctx, key), source: FromLocal}
	if a.entry == nil {
		a = r.readOne(ctx, key)
	}
	return r.describe(a, wasCutOff)
}

// cutOff reports whether announcements cannot reach the local cache.
func (r *Reader[K, V]) cutOff() bool { return r.local != nil && r.data.Topic.CutOff() }

// describe turns an answer into the Entry that a caller gets. wasCutOff is from before the
// read, since a local entry that was found then is not confirmed by a later reconnection.
func (r *Reader[K, V]) describe(a answer[V], wasCutOff bool) (Entry[V], error) {
	found := Entry[V]{Source: a.source, Stale: a.unconfirmed || (a.source == FromLocal && (wasCutOff || r.cutOff()))}
	if h := &a.entry.header; h.Loaded != 0 {
		now := r.clock.Now()
		s := r.data.State.Judge(h, now)
		found.Age, found.Stale = max(now.Sub(h.Loaded), 0), found.Stale || !s.State.Fresh() || (s.Unfollowed && a.source != FromLoad)
		if !found.Stale {
			found.FreshFor = h.TTL - found.Age
		}
	}
	var err error
	found.Value, err = r.unwrap(a.entry)
	return found, err
}
