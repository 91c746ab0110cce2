package hotkey

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Router places the copies of one dataset's hot keys, and chooses the copy
// that a read goes to. It is safe for concurrent use.
//
// Copies live in other slots, out of the lease's reach, so any of them may be
// left over from a writer that died. A copy is therefore good only if it has
// the version that this process last read from the main key:
//
//  1. A read of the main key shows that it has copies. Observe makes a route,
//     which hears of changes from then on.
//  2. A later read goes to the main key again. No announcement can have fallen
//     between it and the route, so Observe opens the route.
//  3. Reads go to the copies, until the route expires or Hear tells of a newer version.
type Router struct {
	// KeyPrefix is what goes before an id in its Redis key.
	KeyPrefix string
	// Topology returns the number of masters, and a function that says which of them serves a key.
	Topology func() (masters int, masterOf func(key string) int)

	routes sync.Map // of *route, by id
	used   atomic.Bool
	made   atomic.Uint64 // how many routes have been made
}

type route struct {
	serial atomic.Uint64 // its place among the routes made; zero until it can be found

	mu      sync.Mutex
	newest  envelope.Time // the highest version heard of
	version envelope.Time // the version last read from the main key
	until   envelope.Time
	spread  [][]string
}

// Cover returns the fewest copies of an id that put one on every master, or
// the most that a key can have if even those miss some.
func (r *Router) Cover(id string) uint8 {
	masters, masterOf := r.Topology()
	covered := map[int]bool{}
	for n := 1; ; n++ {
		covered[masterOf(cachekey.Copy(r.KeyPrefix+id, n))] = true
		if len(covered) >= masters || n == cachekey.MaxCopies {
			return uint8(n)
		}
	}
}

// Spread returns the keys of an id's copies, grouped by master.
func (r *Router) Spread(id string, copies uint8) [][]string {
	_, masterOf := r.Topology()
	var groups [][]string
	groupOf := map[int]int{}
	for n := 1; n <= int(copies); n++ {
		key := cachekey.Copy(r.KeyPrefix+id, n)
		master := masterOf(key)
		if _, ok := groupOf[master]; !ok {
			groupOf[master] = len(groups)
			groups = append(groups, nil)
		}
		groups[groupOf[master]] = append(groups[groupOf[master]], key)
	}
	return groups
}

func (r *Router) find(id string) *route {
	if !r.used.Load() {
		return nil
	}
	value, _ := r.routes.Load(id)
	found, _ := value.(*route)
	return found
}

// Pick returns a copy to read and the version that it must have, or "" if the
// main key must be read. It picks a master first, so that a master with more
// copies takes no more reads.
func (r *Router) Pick(id string, now func() envelope.Time) (key string, version envelope.Time) {
	rt := r.find(id)
	if rt == nil {
		return "", 0
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.version != rt.newest || now() >= rt.until {
		return "", 0
	}
	copies := rt.spread[rand.N(len(rt.spread))]
	return copies[rand.N(len(copies))], rt.version
}

// Ticket returns a number that tells Observe whether a route is older than a read.
// Take it before reading a main key, and pass it to Observe afterwards.
func (r *Router) Ticket() uint64 { return r.made.Load() }

// Observe learns from a read of an id's main key, whose header is zero if it is
// missing. If that opens the route, it stays open until the time that until gives.
func (r *Router) Observe(id string, main *envelope.Header, ticket uint64, until func() envelope.Time) {
	rt := r.find(id)
	switch {
	case main.Copies == 0 || main.Void:
		if rt != nil {
			r.routes.Delete(id)
		}
	case rt == nil || rt.serial.Load() == 0 || rt.serial.Load() > ticket:
		if rt == nil {
			rt = new(route)
			r.used.Store(true)
			r.routes.LoadOrStore(strings.Clone(id), rt)
			rt.serial.Store(r.made.Add(1))
		}
		// Another read may have opened the route meanwhile, at an older version.
		r.Hear(id, main.Version)
	default:
		spread := r.Spread(id, main.Copies)
		rt.mu.Lock()
		defer rt.mu.Unlock()
		if main.Version >= rt.newest {
			rt.newest, rt.version, rt.until, rt.spread = main.Version, main.Version, until(), spread
		}
	}
}

// Hear notes that an id has reached a version, so that copies of older versions are no longer read.
func (r *Router) Hear(id string, version envelope.Time) {
	if rt := r.find(id); rt != nil {
		rt.mu.Lock()
		defer rt.mu.Unlock()
		rt.newest = max(rt.newest, version)
	}
}

// Clear forgets all routes. Those that are still in use come back in two reads.
func (r *Router) Clear() { r.routes.Clear() }
