package gateway

import (
	"cmp"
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
	latest bool // the request was for the latest value
}

// policy counts whole seconds from the response.
type policy struct {
	maxAge, staleFor int
	watched          bool // a stale value may be served only if the gateway fails
}

// forever is the freshness of a batch before its first value.
var forever = freshness{policy: policy{maxAge: math.MaxInt, staleFor: math.MaxInt}}

// freshnessOf gives a value the rest of its ttl, and then what is left of max_stale.
func (e *endpoint) freshnessOf(entry reader.Entry[codec.Raw], latest bool) freshness {
	// FreshFor has the ttl under which the value was loaded, but also its jitter.
	fresh, stale := min(entry.FreshFor, e.TTL-entry.Age), min(e.MaxStale, e.TTL+e.MaxStale-entry.Age)
	if entry.Source == reader.FromFilter {
		fresh = min(e.NullTTL, e.TTL)
	}
	// The refreshers may have another file than the gateway, so both limits hold.
	own, shared := e.MaxLag, e.data.State.State().MaxLag
	watched := own != 0 || shared != 0
	if watched {
		fresh = min(fresh, maxWatchedAge, cmp.Or(own, shared), cmp.Or(shared, own))
	}
	inSeconds := func(d time.Duration) int { return int(max(d, 0) / time.Second) }
	return freshness{
		policy: policy{inSeconds(fresh), inSeconds(min(stale, maxStaleAge)), watched},
		waited: entry.Source == reader.FromLoad, stale: entry.Stale, latest: latest,
	}
}

// and returns the freshness of a response that holds both values.
func (f freshness) and(other freshness) freshness {
	return freshness{
		policy: policy{min(f.maxAge, other.maxAge), min(f.staleFor, other.staleFor), f.watched || other.watched},
		waited: f.waited || other.waited, stale: f.stale || other.stale, latest: f.latest || other.latest,
	}
}

var (
	statusHit   = []string{"everwarm; hit"}
	statusStale = []string{"everwarm; hit; detail=stale"}
	statusMiss  = []string{"everwarm; fwd=miss"}

	statusLatestHit  = []string{"everwarm; hit; detail=latest"}
	statusLatestLoad = []string{"everwarm; fwd=request"}
)

// status returns the Cache-Status header of RFC 9211.
func (f freshness) status() []string {
	switch {
	case f.latest && f.waited:
		return statusLatestLoad
	case f.latest:
		return statusLatestHit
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
	format := "%s, max-age=%d, stale-while-revalidate=%d, stale-if-error=%[3]d"
	if p.watched {
		format = "%s, max-age=%d, stale-if-error=%d"
	}
	header := []string{fmt.Sprintf(format, audience, p.maxAge, p.staleFor)}
	e.lastPolicy.Store(&formattedPolicy{p, header})
	return header
}
