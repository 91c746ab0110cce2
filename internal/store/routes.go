package store

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

const (
	repairPause = 20 * time.Millisecond
	routeLife   = time.Minute
)

type keyRoute = hotkey.Route[envelope.Time]

// routes holds a route for each id that was last seen to have copies.
type routes struct {
	byID     sync.Map // of *keyRoute
	used     atomic.Bool
	cleared  atomic.Int64 // when prune last ran
	repaired atomic.Int64 // when a copy was last repaired
}

func (rs *routes) find(id string) *keyRoute {
	if !rs.used.Load() {
		return nil
	}
	value, _ := rs.byID.Load(id)
	route, _ := value.(*keyRoute)
	return route
}

func (rs *routes) clear() { rs.byID.Clear() }

// prune forgets all routes now and then. Those still in use come back in two reads.
func (rs *routes) prune(now envelope.Time) {
	if now.Sub(envelope.Time(rs.cleared.Load())).Abs() > routeLife {
		rs.cleared.Store(int64(now))
		rs.clear()
	}
}

// pickCopy reports whether the read can go to a copy, and notes which.
func (d *Dataset) pickCopy(r *Read) (ok bool) {
	r.copyKey = ""
	if r.route = d.routes.find(r.ID); r.route != nil && !d.CutOff() {
		r.copyKey, r.version, ok = r.route.Pick(d.s.Now())
	}
	return ok
}

// sawMain updates an id's route from a read of its main key, and repairs the
// copy that sent the read there.
func (d *Dataset) sawMain(r *Read) {
	if !d.routes.used.Load() && !envelope.HasCopies(r.Raw) {
		return
	}
	h, err := envelope.ParseHeader(r.Raw)
	route := d.routes.find(r.ID)
	switch {
	case err != nil || h.Copies == 0 || h.Flags&envelope.Void != 0:
		if route != nil {
			d.routes.byID.Delete(r.ID)
		}
	case route == nil:
		d.routes.used.Store(true)
		d.routes.byID.LoadOrStore(strings.Clone(r.ID), new(keyRoute))
		// Another read may have made the route meanwhile, and opened it at an older version.
		if route = d.routes.find(r.ID); route != nil {
			route.Hear(h.Version)
		}
	case route != r.route:
		route.Hear(h.Version)
	default:
		now := d.s.Now()
		route.Confirm(h.Version, now.Add(Recheck), d.s.topology.Load().Spread(d.Key(r.ID), int(h.Copies)))
		last := d.routes.repaired.Load()
		if r.copyKey != "" && h.Version == r.version && now.Sub(envelope.Time(last)).Abs() > repairPause &&
			d.routes.repaired.CompareAndSwap(last, int64(now)) {
			key, raw := r.copyKey, r.Raw
			d.s.Go(func() { d.writeCopies(d.s.ctx, []string{key}, raw) })
		}
	}
}
