package main

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/lab"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// run runs a scenario and returns its result.
func (p *process) run(id string) lab.Result {
	p.t.Helper()
	p.expect(http.StatusAccepted, "POST", "/demo/scenarios/"+id)
	return p.awaitResult(id, func() {})
}

// awaitResult calls meanwhile again and again until a scenario has ended.
func (p *process) awaitResult(id string, meanwhile func()) lab.Result {
	p.t.Helper()
	var state lab.State
	sandboxtest.Eventually(p.t, "the end of "+id, func() bool {
		time.Sleep(50 * time.Millisecond) // A state is large, and the scenario needs the CPU.
		meanwhile()
		state = get[lab.State](p, "/demo/state")
		return state.Running == ""
	})
	result := state.Scenarios[slices.IndexFunc(state.Scenarios, func(s lab.Scenario) bool { return s.ID == id })].Result
	if result == nil || result.Failed {
		p.t.Fatalf("%s: %+v", id, result)
	}
	p.t.Logf("%+v", *result)
	return *result
}

// runUntil repeats a scenario until its result is one that a starved machine may miss once.
func (p *process) runUntil(id, what string, done func(lab.Result) bool) (result lab.Result) {
	p.t.Helper()
	sandboxtest.Eventually(p.t, what, func() bool {
		result = p.run(id)
		return done(result)
	})
	return result
}

func checkStampede(p *process) {
	began := time.Now()
	r := p.run("stampede")
	// The value expires every 3 s, and so only once unless the machine is slow.
	if expiries := int64(time.Since(began) / (2 * time.Second)); r.Everwarm.Value < 1 || r.Everwarm.Value > expiries {
		p.t.Errorf("stampede: %+v", r)
	}
}

// checkAbsentIDs would find more queries than reads if the everyday traffic were counted in.
func checkAbsentIDs(p *process) {
	r := p.run("absent")
	if queries := int(r.Aside.Value); queries > r.Aside.Reads || queries < r.Aside.Reads-r.Aside.FailedReads || r.Everwarm.Value >= int64(r.Everwarm.Reads) {
		p.t.Errorf("absent ids: %+v", r)
	}
}

// checkHotKey wants the summary to hold served, and everwarm's busiest node to be spared some reads.
func checkHotKey(p *process, served string) lab.Result {
	return p.runUntil("hot", "a key to be found hot", func(r lab.Result) bool {
		return strings.Contains(r.Summary, "hot within") && strings.Contains(r.Summary, served) &&
			r.Everwarm.Value > 0 && r.Everwarm.Value < int64(r.Everwarm.Reads) && r.Aside.Value > 0
	})
}

func checkFlush(p *process) {
	r := p.runUntil("flush", "both sides to query", func(r lab.Result) bool { return r.Everwarm.Value > 0 && r.Aside.Value > 0 })
	if r.Everwarm.Value > int64(r.Everwarm.Reads) || r.Aside.Value > int64(r.Aside.Reads) {
		p.t.Errorf("flush: %+v", r)
	}
}

func checkEdit(p *process) {
	r := p.runUntil("edit", "everwarm to show a new name", func(r lab.Result) bool { return !r.Everwarm.LowerBound })
	if !r.Aside.LowerBound || r.Aside.Value != 4000 {
		p.t.Errorf("edit: %+v", r)
	}
}

// checkOutage reads a list that nothing writes to, which must be served while Redis is frozen.
func checkOutage(p *process) {
	const path = "/feed/eu/de"
	sandboxtest.Eventually(p.t, "a fresh list in the local cache", func() bool {
		_, header := p.expect(http.StatusOK, "GET", path)
		return header.Get("X-Cache-Source") == "local" && header.Get("X-Cache-Stale") == "false"
	})
	began := time.Now()
	p.expect(http.StatusAccepted, "POST", "/demo/scenarios/outage")
	p.expect(http.StatusConflict, "POST", "/demo/scenarios/hot")
	r := p.awaitResult("outage", func() {
		if time.Since(began) < 3*time.Second {
			get[[]shop.Post](p, path)
		}
	})
	if r.Everwarm.Value != 0 || r.Aside.Value < 1 || r.Aside.Value > int64(r.Aside.Reads) {
		p.t.Errorf("outage: %+v", r)
	}
}

// checkColdOutage needs a demo with no everyday traffic, whose local cache has nothing to serve.
func checkColdOutage(p *process) {
	if r := p.run("outage"); r.Everwarm.Reads == 0 || r.Everwarm.FailedReads != r.Everwarm.Reads {
		p.t.Errorf("outage: %+v", r)
	}
}
