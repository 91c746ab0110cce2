// Package room decides whether Redis has room for something new, before it is written.
//
// Anybody who may read can make the cache write, by asking for ids that it does not hold. So
// values are stored only up to a share of maxmemory, and markers only within a budget. A
// marker is anything that expires by itself and holds no row, such as the envelope of an absent id.
//
// A key gets half of such an allowance at first, and half of the rest each time that it has
// been turned away. So a scan, which asks for each id once, leaves room for the ids that
// are asked for again and again.
//
// Decisions take no round trip. They rest on the last Survey, and on what this process has admitted since.
package room

import (
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// These are shares of a master's maxmemory.
const (
	// EvictFrom is where refreshers start to evict. The allowance for values reaches from there to Full.
	EvictFrom = 0.9
	// Full is where nothing new is stored, so that the rest is left for other programs.
	Full = 0.98
	// The budget for markers is what all else leaves under markersTo, so that they cause no
	// eviction. It is at least minMarkers, so that a full cache still has some, and at most maxMarkers.
	markersTo  = 0.85
	minMarkers = 0.01
	maxMarkers = 0.2
)

const (
	// unlimitedMarkers is the budget for markers on a master that has no maxmemory.
	unlimitedMarkers = 128 << 20
	// KeyOverhead is about what Redis takes for a key that expires, beside its name and value.
	KeyOverhead = 128
	// rivals is how many processes may act on the same survey without overshooting together.
	// Each takes only that part of the room that it has seen.
	rivals = 4
)

// Room is one process's view of the room in Redis. It is safe for concurrent use.
type Room struct {
	conn *redisconn.Conn

	mu       sync.Mutex
	masters  map[string]*master // by address
	markers  gauge              // the fleet's, on all masters
	unsent   map[int64]int64    // what the ledger has yet to be told, by the time of expiry in ms
	refusals refusals
}

type master struct {
	gauge
	max    int64 // zero if there is no limit
	evicts bool  // Redis makes room by itself, and is meant to be full
}

// New returns the room on a connection. Until its first survey, it takes Redis to be empty.
func New(conn *redisconn.Conn) *Room {
	return &Room{conn: conn, masters: map[string]*master{}, unsent: map[int64]int64{}}
}

// masterOf needs r.mu.
func (r *Room) masterOf(key string) *master {
	address := ""
	if topology := r.conn.Topology(); len(topology.Masters) > 0 {
		address = topology.Masters[topology.Master(key)]
	}
	if r.masters[address] == nil {
		r.masters[address] = new(master)
	}
	return r.masters[address]
}

// Verdict says whether a value may be stored.
type Verdict uint8

// The verdicts.
const (
	Admitted Verdict = iota
	Unsure           // this process has taken its part of the room that it saw, and must survey again
	NoRoom
)

// AdmitValue decides on a key that is new to Redis, and counts its bytes if it is admitted.
func (r *Room) AdmitValue(key string, bytes int) Verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.masterOf(key)
	if m.max > 0 && !m.evicts {
		// A value that starts under the limit may end over it. Otherwise a large one could
		// be turned away for ever by a Redis that is not full enough for an eviction.
		limit := float64(m.max) * (EvictFrom + (Full-EvictFrom)*r.refusals.allowance(key))
		if float64(m.seen) > limit || m.seen+int64(bytes) > m.max {
			return NoRoom
		}
		if m.feared() > limit || m.known()+int64(bytes) > m.max {
			return Unsure
		}
	}
	m.added += int64(bytes)
	return Admitted
}

// TurnAway records that a value was not stored, which improves its key's chances next time.
func (r *Room) TurnAway(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusals.add(key)
}

// IsFull reports whether the master of a key should be given nothing more, however small.
func (r *Room) IsFull(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.masterOf(key)
	return m.max > 0 && !m.evicts && float64(m.known()) > Full*float64(m.max)
}

// Marker is something that expires by itself and holds no row.
type Marker struct {
	Key   string
	Bytes int // all that Redis takes for it
	From  envelope.Time
	Life  time.Duration
}

// AdmitMarker reports whether a marker may be stored. If so it charges it to the budget, and otherwise it turns the key away.
func (r *Room) AdmitMarker(marker Marker) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	m, masters := r.masterOf(marker.Key), float64(r.conn.Topology().Len())
	budget := float64(unlimitedMarkers)
	if size := float64(m.max); size > 0 {
		others := float64(m.known()) - float64(r.markers.known())/masters
		budget = min(max(markersTo*size-others, minMarkers*size), maxMarkers*size)
	}
	if r.markers.feared()/masters >= budget*r.refusals.allowance(marker.Key) {
		r.refusals.add(marker.Key)
		return false
	}
	m.added += int64(marker.Bytes)
	r.enter(marker, marker.Bytes)
	return true
}

// Charge counts a marker that is stored whatever the budget.
func (r *Room) Charge(marker Marker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.enter(marker, marker.Bytes)
}

// Refund takes back the charge for a marker that has been replaced or removed before its time.
func (r *Room) Refund(marker Marker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.enter(marker, -marker.Bytes)
}

// enter adds bytes to the ledger's next update. It rounds the marker's expiry up by at most an
// eighth of its life, so that the ledger has few entries. It needs r.mu.
func (r *Room) enter(marker Marker, bytes int) {
	unit := int64(1)
	for unit < marker.Life.Milliseconds()/16 {
		unit *= 2
	}
	expiry := (int64(marker.From.Add(marker.Life))/1000/unit + 1) * unit
	r.unsent[expiry] += int64(bytes)
	r.markers.added += int64(bytes)
}
