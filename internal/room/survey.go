package room

import (
	"embed"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// A reading is taken again once it is readingLife old, or this process has added a
// thousandth of maxmemory to a master, or maxUnsent bytes of markers.
const (
	readingLife = 100 * time.Millisecond
	maxUnsent   = 16 << 10
)

//go:embed lua/*.lua
var luaFiles embed.FS

// gauge is a number of bytes that Redis knows, and that this process adds to.
type gauge struct {
	seen  int64 // at the last reading
	added int64 // by this process, in all
	// read is the request that gave the last reading, and asked the last that was sent.
	read, asked request
}

// request is the moment at which a reading was asked for.
type request struct {
	at    time.Time
	added int64
}

// known returns the bytes that this process knows of.
func (g *gauge) known() int64 { return g.seen + g.added - g.read.added }

// feared returns the bytes that there are if its rivals have added as much as this process.
func (g *gauge) feared() float64 { return float64(g.seen + rivals*max(g.added-g.read.added, 0)) }

// Survey brings a Room up to date, as part of somebody else's round trip.
type Survey struct {
	// Steps has the readings that are due, which is often none. Their failures fail no other step.
	Steps []*redisconn.Step

	room     *Room
	readings []reading
}

// reading is what one step of a survey is for.
type reading struct {
	request
	gauge  *gauge
	master *master // nil for the ledger
}

// Survey returns a survey of the masters of some keys, and needs no other master.
func (r *Room) Survey(keys []string) *Survey {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &Survey{room: r}
	if !r.conn.IsCluster() {
		keys = keys[:min(len(keys), 1)]
	}
	for _, key := range keys {
		m := r.masterOf(key)
		if time.Since(m.asked.at) > readingLife || (m.max > 0 && m.added-m.asked.added > m.max/1000) {
			s.add(r.conn.Script(luaFiles, "memory").Once([]string{key}), &m.gauge, m)
		}
	}
	return s
}

// WithMarkers adds the update of the fleet's ledger of markers. That shares the guard's slot, which every load needs anyway.
func (s *Survey) WithMarkers() *Survey {
	r := s.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := &r.markers; time.Since(g.asked.at) > readingLife || max(g.added-g.asked.added, g.asked.added-g.added) > maxUnsent {
		var entries []any
		for expiry, bytes := range r.unsent {
			entries = append(entries, expiry, bytes)
		}
		clear(r.unsent)
		ledger := r.conn.Key("markers:{" + r.conn.Key("guard") + "}")
		s.add(r.conn.Script(luaFiles, "ledger").Once([]string{ledger}, entries...), g, nil)
	}
	return s
}

// add needs the room's lock.
func (s *Survey) add(step *redisconn.Step, g *gauge, m *master) {
	step.Optional, g.asked = true, request{time.Now(), g.added}
	s.Steps, s.readings = append(s.Steps, step), append(s.readings, reading{g.asked, g, m})
}

// Record takes the results of the steps that have run, unless later ones have overtaken them.
func (s *Survey) Record() {
	s.room.mu.Lock()
	defer s.room.mu.Unlock()
	for i, r := range s.readings {
		reply := s.Steps[i].Replies
		if len(reply) == 0 || r.at.Before(r.gauge.read.at) {
			continue
		}
		r.gauge.seen, r.gauge.read = redisconn.ParseInt(reply[0]), r.request
		if r.master != nil {
			r.master.max, r.master.evicts = redisconn.ParseInt(reply[1]), reply[2] != ""
		}
	}
}
