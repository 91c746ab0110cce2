package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// A row is one kind of work, the contestants that do it, and what we aim for.
type row struct {
	name, title string
	group       group
	rounds      int  // if not the default
	postgres    bool // each trial needs a database
	contestants []contestant
	targets     []target
}

type group string

const (
	speed group = "speed" // the rows with peers
	wide  group = "wide"
	busy  group = "busy" // the rows about lag and Postgres's work under continuous writes
	ranks group = "rankings"
	huge  group = "" // run only by name
)

// A contestant runs in a process of its own, and reports figures.
type contestant struct {
	name string
	role role
	run  func(*trial)
}

type role uint8

const (
	ours role = iota
	peer
	floor // does less than a cache must, and shows what is possible
)

const (
	us = "everwarm"
	// bestPeer stands for the peer with the highest median.
	bestPeer = "the best peer"
	// fastestPeer stands for the peer with the most reads a second, whichever figure is compared.
	fastestPeer = "the fastest peer"
)

// A target bounds a figure of one contestant, or its ratio to another's.
type target struct {
	of, figure string
	against    string
	bound      float64
	atMost     bool
}

func atLeast(of, figure string, bound float64) target {
	return target{of: of, figure: figure, bound: bound}
}

func atMost(of, figure string, bound float64) target {
	return target{of: of, figure: figure, bound: bound, atMost: true}
}

// times makes the bound a multiple of another contestant's figure.
func (t target) times(against string) target {
	t.against = against
	return t
}

func allRows() []row {
	return slices.Concat(
		hitRows(), batchRows(), rebuildRows(), stampedeRows(), absentRows(), replayRows(),
		hotRows(), filterRows(), feedRows(), triggerRows(), shapeRows(), mixRows(), bulkRows(), demoRows(), memoryRows(), fleetRows(),
		roundTripRows(), idleDatasetRows(), gatewayRows(), siteRows(), feedCostRows(), latestRows(), rankingRows(),
	)
}

// selectRows returns the rows with these names or groups, keeping only some contestants if any are named.
func selectRows(names, only []string) ([]row, error) {
	var rows []row
	for _, name := range names {
		found := slices.DeleteFunc(allRows(), func(r row) bool { return r.name != name && r.group != group(name) })
		if len(found) == 0 {
			return nil, fmt.Errorf("no row or group is called %q: see -list", name)
		}
		rows = append(rows, found...)
	}
	for _, name := range only {
		if !slices.ContainsFunc(rows, func(r row) bool { return slices.Contains(r.names(), name) }) {
			return nil, fmt.Errorf("no contestant of these rows is called %q: see -list", name)
		}
	}
	for i := range rows {
		rows[i].contestants = slices.DeleteFunc(rows[i].contestants, func(c contestant) bool {
			return len(only) > 0 && !slices.Contains(only, c.name)
		})
	}
	return slices.DeleteFunc(rows, func(r row) bool { return len(r.contestants) == 0 }), nil
}

func (r row) names() []string {
	return mapped(r.contestants, func(c contestant) string { return c.name })
}

func listRows(w io.Writer) {
	for _, r := range allRows() {
		fmt.Fprintf(w, "%-18s %-6s %s\n%26s%s\n", r.name, r.group, r.title, "", strings.Join(r.names(), ", "))
	}
}

func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
