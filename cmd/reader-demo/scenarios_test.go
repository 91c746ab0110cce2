package main

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/lab"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// result is a scenario's result, with its first comparison at hand.
type result struct {
	lab.Result
	lab.Comparison
}

// run runs a scenario and returns its result.
func (p *process) run(id string) result {
	p.t.Helper()
	p.expect(http.StatusAccepted, "POST", "/demo/scenarios/"+id)
	return p.awaitResult(id, func() {})
}

// awaitResult calls meanwhile again and again until a scenario has ended.
func (p *process) awaitResult(id string, meanwhile func()) result {
	p.t.Helper()
	var state lab.State
	sandboxtest.Eventually(p.t, "the end of "+id, func() bool {
		time.Sleep(50 * time.Millisecond) // A state is large, and the scenario needs the CPU.
		meanwhile()
		state = get[lab.State](p, "/demo/state")
		return state.Running == ""
	})
	r := state.Scenarios[slices.IndexFunc(state.Scenarios, func(s lab.Scenario) bool { return s.ID == id })].Result
	if r == nil || r.Failed {
		p.t.Fatalf("%s: %+v", id, r)
	}
	p.t.Logf("%+v", *r)
	return result{*r, r.Comparisons[0]}
}

// runUntil repeats a scenario until its result is one that a starved machine may miss once.
func (p *process) runUntil(id, what string, done func(result) bool) (r result) {
	p.t.Helper()
	sandboxtest.Eventually(p.t, what, func() bool {
		r = p.run(id)
		return done(r)
	})
	return r
}

// checkStampede awaits a stampede that was started after began.
func checkStampede(p *process, began time.Time) {
	r := p.awaitResult("stampede", func() {})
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
func checkHotKey(p *process, served string) result {
	return p.runUntil("hot", "a key to be found hot", func(r result) bool {
		return strings.Contains(r.Summary, "hot within") && strings.Contains(r.Summary, served) &&
			r.Everwarm.Value > 0 && r.Everwarm.Value < int64(r.Everwarm.Reads) && r.Aside.Value > 0
	})
}

func checkFlush(p *process) {
	r := p.runUntil("flush", "both sides to query", func(r result) bool { return r.Everwarm.Value > 0 && r.Aside.Value > 0 })
	if r.Everwarm.Value > int64(r.Everwarm.Reads) || r.Aside.Value > int64(r.Aside.Reads) {
		p.t.Errorf("flush: %+v", r)
	}
}

func checkEdit(p *process) {
	r := p.runUntil("edit", "everwarm to show a new name", func(r result) bool { return !r.Everwarm.LowerBound })
	if !r.Aside.LowerBound || r.Aside.Value != 4000 {
		p.t.Errorf("edit: %+v", r)
	}
}

// checkWrites awaits a run that has been started, and repeats it only if the machine was starved.
func checkWrites(p *process) {
	measured := func(r result) bool {
		lag := r.Comparisons[2]
		return r.Everwarm.Value > 0 && r.Aside.Value > 0 && lag.Everwarm.Value > 0 && lag.Aside.Value > 0
	}
	r := p.awaitResult("writes", func() {})
	if !measured(r) {
		r = p.runUntil("writes", "both sides to load and to lag", measured)
	}
	keys, queries := r.Comparisons[0], r.Comparisons[1]
	answered := keys.Everwarm.FailedReads+keys.Aside.FailedReads == 0
	if keys.Everwarm.Reads != keys.Aside.Reads || queries.Everwarm.Value < 1 ||
		keys.Aside.Value != queries.Aside.Value || keys.Aside.Value > int64(keys.Aside.Reads) ||
		strings.HasPrefix(r.Summary, "everwarm loaded") != answered || !strings.Contains(r.Summary, "Not counted") {
		p.t.Errorf("writes: %+v", r)
	}
}

// checkOutage needs a demo with no everyday traffic, so that only the scenario can have warmed its pages.
// It also reads a list that nothing writes to, which must be served while Redis is frozen.
func checkOutage(p *process) {
	const path = "/feed/eu/de"
	var r result
	sandboxtest.Eventually(p.t, "an outage in which everwarm answers every read", func() bool {
		sandboxtest.Eventually(p.t, "a fresh list in the local cache", func() bool {
			_, header := p.expect(http.StatusOK, "GET", path)
			return header.Get("X-Cache-Source") == "local" && header.Get("X-Cache-Stale") == "false"
		})
		began := time.Now()
		p.expect(http.StatusAccepted, "POST", "/demo/scenarios/outage")
		r = p.awaitResult("outage", func() {
			if time.Since(began) < 3*time.Second {
				get[[]shop.Post](p, path)
			}
		})
		// A starved machine may let a few reads time out, but cold pages would fail most.
		if r.Everwarm.FailedReads > r.Everwarm.Reads/2 {
			p.t.Fatalf("outage: %+v", r)
		}
		return r.Everwarm.FailedReads == 0
	})
	if r.Everwarm.Value != 0 || r.Aside.Value < 1 || r.Aside.Value > int64(r.Aside.Reads) {
		p.t.Errorf("outage: %+v", r)
	}
}

// checkWarnings needs an outage to have run, which makes both processes repeat their warnings.
func checkWarnings(p *process) {
	output := p.output()
	if !strings.Contains(output, `msg="could not look for jobs"`) && !strings.Contains(output, `msg="the heartbeat failed"`) {
		p.t.Error("the refresher's warnings are missing")
	}
	seen := map[string]bool{}
	for _, warning := range regexp.MustCompile(`(?m)^time=\S+ (.*)`).FindAllStringSubmatch(output, -1) {
		kind := regexp.MustCompile(` dataset=\S+`).ReplaceAllString(warning[1], "")
		if seen[kind] {
			p.t.Errorf("repeated: %s", kind)
		}
		seen[kind] = true
	}
	if below := output[strings.LastIndex(output, p.url):]; strings.Count(below, "\n") > 10 {
		p.t.Errorf("the URL is too far up: %s", below)
	}
}
