// Package dataset describes what is cached: a dataset's name, its keys, how it
// is loaded and how long its values live.
package dataset

import (
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/seal"
)

// Source is a Def of any key and value type, as worker.Add and cli.Main take it.
type Source interface {
	Untyped() Untyped
}

// Untyped is a Def without its type parameters. Only this module's packages can look inside.
type Untyped struct{ sealed }

// sealed holds what spec.Of makes a dataset from. In an Untyped that is a Def's method withIDs or a *spec.Dataset.
// In a Def it is the function with which postgres.Define adds the loader, which leaves a spec.Binder there.
type sealed = seal.Box[any]

// Date is a key part that is a day, as in Date{2027, time.January, 31}. A day that is
// not in the calendar is a bad key.
type Date struct {
	Year  int
	Month time.Month
	Day   int
}

// String returns the day as in 2027-01-31.
func (d Date) String() string { return fmt.Sprintf("%04d-%02d-%02d", d.Year, d.Month, d.Day) }

// Rows says whether a value is one row or a list of rows.
type Rows uint8

const (
	// One is the default: an absent id reads as ErrNotFound.
	One Rows = iota
	// Many makes an absent id read as an empty list, and treats an empty list as absent.
	Many
)

// Ranking keeps the rows of each key in order, as a board. postgres.Define loads them with
// the dataset's Query. docs/rankings.md is its manual.
type Ranking struct {
	// Member is the column that tells a board's rows apart: an integer, text or a UUID.
	Member string
	// Order lists up to four columns, as in "score desc, reached". NULLs come last.
	Order string
}

// Watch names a table whose rows each hold a key. Any change to a row refreshes that key.
type Watch struct {
	Table string   // as written in SQL, such as skus or shop."Order Lines"
	Key   []string // the columns that hold the key's parts, in the key's order
}

// Bloom turns on a filter that answers for absent ids without a query.
type Bloom struct {
	// Schedule says when to rebuild the filter. The default is "@every 1h".
	Schedule string
	// FalsePositiveRate is the share of absent ids that get through. The default is 0.01.
	FalsePositiveRate float64
	// WritesAnnounced says that the application calls Invalidate after every
	// insert. Without it, every table that Keys reads must be watched.
	WritesAnnounced bool
}

// Hot pins keys: they are kept warm and copied, whatever their traffic.
type Hot[K comparable] struct {
	IDs []K
	// Copies is how many copies each has. The default covers every master.
	Copies int
}

// Guard limits the queries of every reader and worker that shares a Redis and
// a prefix. Give them all the same limits: each process applies its own.
type Guard struct {
	// MaxConcurrent is the most queries at once. The default is 16.
	MaxConcurrent int
	// MaxRate is the most queries a second. By default there is no limit.
	MaxRate int
	// MaxEager is how much of one connection's time goes to reloading the keys that commits
	// have changed, before any read needs them. The default is 0.05.
	MaxEager float64
}
