package main

import (
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	pageRate   = "pages/s"
	cpuPerPage = "Postgres µs a page"
	latePages  = "% late"

	noCache     = "no cache"
	siteCallers = 32
	fullSpeed   = 0
)

func siteRows() []row {
	return []row{
		play{newSite: newsSite}.row("news", "A news site at full speed",
			atLeast(us, pageRate, 2.3).times(sturdycName), atLeast(us, pageRate, 18).times(noCache)),
		play{newSite: newsSite, latency: time.Millisecond}.row("news-1ms", "A news site at full speed, 1 ms to each server"),
		play{newSite: timelinesSite, perSecond: 300}.row("timelines", "Timelines at 300 pages/s", atMost(us, cpuPerPage, 1).times(sturdycName)),
		play{newSite: timelinesSite, perSecond: 300, latency: time.Millisecond}.row("timelines-1ms", "Timelines at 300 pages/s, 1 ms to each server"),
		play{newSite: timelinesSite, perSecond: 5000}.row("timelines-5k", "Timelines at 5,000 pages/s"),
		play{newSite: timelinesSite}.row("timelines-full", "Timelines at full speed"),
		play{newSite: auctionsSite, perSecond: 1000}.row("auctions", "Auctions at 1,000 pages/s",
			atMost(us, cpuPerPage, 1.25).times(sturdycName), atMost(us, cpuPerPage, 1).times(noCache)),
	}
}

// A play sends a site's traffic through each contestant. Only everwarm's database has triggers.
type play struct {
	newSite   func() site
	perSecond float64       // pages and writes, or fullSpeed
	latency   time.Duration // added to each round trip to Redis and to Postgres
}

func (p play) row(name, title string, targets ...target) row {
	entry := func(name string, role role, connect func(*trial, database, []anyView)) contestant {
		return contestant{name, role, func(t *trial) {
			if t.Part {
				t.serveSlowLinks(p.latency)
				return
			}
			s := p.newSite()
			db := t.startDatabase(s.schema)
			if p.latency > 0 {
				t.startRedis(sandbox.RedisOptions{})
				t.addLatency()
				db.Pool = t.openPool()
				connectAll(t.ctx, db.Pool)
			}
			connect(t, db, s.views)
			t.playSite(s, db, p.perSecond)
		}}
	}
	return row{
		name: name, title: title, group: busy, rounds: 3,
		contestants: []contestant{entry(us, ours, everwarmViews), entry(sturdycName, peer, sturdycViews), entry(noCache, floor, uncachedViews)},
		targets:     append(targets, atMost(us, latePages, 0.1)),
	}
}

func everwarmViews(t *trial, _ database, views []anyView) {
	t.watch(mapped(views, anyView.definition)...)
	client := openClient(t.redis(), reader.Config{})
	t.closeLater(client)
	for _, v := range views {
		v.useEverwarm(t, client)
	}
}

func sturdycViews(_ *trial, db database, views []anyView) {
	for _, v := range views {
		v.useSturdyc(db)
	}
}

func uncachedViews(_ *trial, db database, views []anyView) {
	for _, v := range views {
		v.useDatabase(db)
	}
}

// served is what one caller finished within the window.
type served struct {
	delays       []time.Duration // of each page
	late, writes int
}

// playSite counts a write as a page in the rate and in the cost of a page. Lateness and delays are of reads alone.
func (t *trial) playSite(s site, db database, perSecond float64) {
	var callers [siteCallers]served
	var length float64
	cores := t.steadyRate(db.cpuSeconds, func(w window) {
		length = w.seconds()
		load := s.traffic(db, w, callers[:])
		if perSecond == fullSpeed {
			t.drive(siteCallers, time.Until(w.to), load)
		} else {
			t.pace(siteCallers, perSecond, time.Until(w.to), load)
		}
	})

	var all served
	for _, c := range callers {
		all.delays = append(all.delays, c.delays...)
		all.late += c.late
		all.writes += c.writes
	}
	rate := float64(len(all.delays)+all.writes) / length
	t.report(pageRate, rate)
	t.report(cpuPerPage, 1e6*cores/rate)
	t.report(postgresCPU, 100*cores)
	t.report(latePages, 100*float64(all.late)/float64(len(all.delays)))
	t.reportDelays(all.delays)
}

// traffic gives each caller the same sequence of requests in every trial.
func (s site) traffic(db database, w window, callers []served) workload {
	requests := slices.Concat(s.pages, s.writes)
	mix := newLottery(len(requests), func(i int) float64 { return requests[i].percent })
	return func(c *caller) func() {
		v, done := &visitor{ctx: c.ctx, db: db, random: seeded(c.number)}, &callers[c.number]
		return func() {
			i, start := int(mix.draw(v.random)), time.Now()
			v.due, v.late = start.Add(-lateAfter), false
			requests[i].serve(v)
			end := time.Now()
			if !w.holds(end) {
				return
			}
			if i >= len(s.pages) {
				done.writes++
				return
			}
			done.delays = append(done.delays, end.Sub(start))
			if v.late {
				done.late++
			}
		}
	}
}
