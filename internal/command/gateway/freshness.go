package gateway

import (
	"fmt"
	"math"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/reader"
)

// Other caches hear of no changes, so these bound how far behind they may be.
const (
	maxWatchedAge = 5 * time.Second
	maxStaleAge   = time.Minute
)

// freshness is how long another cache may keep a response, and how the gateway got its value.
type freshness struct {
	policy
	waited bool // for a load
	stale  bool
}

// policy counts whole seconds from the response.
type policy struct{ maxAge, staleFor int }

// forever is the freshness of a batch before its first value.
var forever = freshness{policy: policy{math.MaxInt, math.MaxInt}}

// freshnessOf gives a value the rest of its ttl, and then what is left of max_stale.
func (e *endpoint) freshnessOf(entry reader.Entry[codec.Raw]) freshness {
	// FreshFor has the ttl under which the value was loaded, but also its jitter.
	fresh, stale := min(entry.FreshFor, e.TTL-entry.Age), min(e.MaxStale, e.TTL+e.MaxStale-entry.Age)
	if entry.Source == reader.FromFilter {
		fresh = min(e.NullTTL, e.TTL)
	}
	if e.Watched {
		fresh = min(fresh, maxWatchedAge)
	}
	inSeconds := func(d time.Duration) int { return int(max(d, 0) / time.Second) }
	return freshness{policy{inSeconds(fresh), inSeconds(min(stale, maxStaleAge))}, entry.Source == reader.FromLoad, entry.Stale}
}

// and returns the freshness of a response that holds both values.
func (f freshness) and(other freshness) freshness {
	return freshness{
		policy: policy{min(f.maxAge, other.maxAge), min(f.staleFor, other.staleFor)},
		waited: f.waited || other.waited, stale: f.stale || other.stale,
	}
}

var (
	statusHit   = []string{"everwarm; hit"}
	statusStale = []string{"everwarm; hit; detail=stale"}
	statusMiss  = []string{"everwarm; fwd=miss"}
)

// status returns the Cache-Status header of RFC 9211.
func (f freshness) status() []string {
	switch {
	case f.waited:
		return statusMiss
	case f.stale:
		return statusStale
	}
	return statusHit
}

// formattedPolicy is a policy with its Cache-Control header.
type formattedPolicy struct {
	policy
	header []string
}

// cacheControl returns the Cache-Control header. It is often the same as the last.
func (e *endpoint) cacheControl(p policy) []string {
	if last := e.lastPolicy.Load(); last != nil && last.policy == p {
		return last.header
	}
	audience := "private"
	if e.Public {
		audience = "public"
	}
	header := []string{fmt.Sprintf("%s, max-age=%d, stale-while-revalidate=%d, stale-if-error=%[3]d", audience, p.maxAge, p.staleFor)}
	e.lastPolicy.Store(&formattedPolicy{p, header})
	return header
}
