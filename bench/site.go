package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

// lateAfter is the age, when a page is asked for, of the commits that it must not miss.
const lateAfter = 1500 * time.Millisecond

// A site is an application's data and traffic. Each trial makes its own, since its views and tallies have state.
type site struct {
	schema string // creates and fills the tables
	views  []anyView
	// A page reads views, and passes the counters in them to visitor.saw. A write
	// calls visitor.commit, and passes the counters that it raised to visitor.raised.
	pages, writes []request
}

// A request is one kind of page or write, and its share of all the site's traffic.
type request struct {
	percent float64
	serve   func(*visitor)
}

// A visitor is one caller of a site.
type visitor struct {
	ctx    context.Context
	db     database
	random *rand.Rand
	due    time.Time // the current page must show the commits from before this
	late   bool      // the current page has missed one
}

// pick returns any id below n.
func (v *visitor) pick(n int) int64 { return v.random.Int64N(int64(n)) }

// saw notes that the current page shows a count.
func (v *visitor) saw(counter tally, id, count int64) {
	if counter.exceeded(id, count, v.due) {
		v.late = true
	}
}

// commit runs one statement, and returns the integers in its only row.
func (v *visitor) commit(sql string, args ...any) []int64 {
	rows, _ := v.db.Query(v.ctx, sql, args...) // The rows also hold the error.
	return must(pgx.CollectExactlyOneRow(rows, func(row pgx.CollectableRow) ([]int64, error) {
		values := make([]int64, len(row.RawValues()))
		targets := make([]any, len(values))
		for i := range values {
			targets[i] = &values[i]
		}
		return values, row.Scan(targets...)
	}))
}

// raised notes that a count has just been committed.
func (v *visitor) raised(counter tally, id, count int64) { counter.record(id, count, time.Now()) }
