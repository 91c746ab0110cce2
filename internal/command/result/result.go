// Package result holds the results of a refresh and of an invalidation, as the
// command prints them and the gateway sends them.
package result

import "github.com/everwarm/everwarm/internal/engine"

// MaxListed bounds each list of ids in a result.
const MaxListed = 1000

// Failure is an id that could not be dealt with.
type Failure struct {
	ID    string `json:"id"`
	Error string `json:"error"`
}

// Failures is the part of a result that counts them, and names the first MaxListed.
type Failures struct {
	Failed int       `json:"failed"`
	Listed []Failure `json:"failures"`
}

// NoFailures returns an empty list, which JSON shows as [].
func NoFailures() Failures { return Failures{Listed: []Failure{}} }

// Add records one failure.
func (f *Failures) Add(failure Failure) {
	if f.Failed++; len(f.Listed) < MaxListed {
		f.Listed = append(f.Listed, failure)
	}
}

// Queued is the result of a refresh that does not wait.
type Queued struct {
	Dataset    string `json:"dataset"`
	Queued     int    `json:"queued"`
	Refreshers int    `json:"refreshers"`
	Failures
}

// Reloaded is the result of a refresh that waits.
type Reloaded struct {
	Dataset   string `json:"dataset"`
	Changed   int    `json:"changed"`
	Unchanged int    `json:"unchanged"`
	Absent    int    `json:"absent"`
	Failures
}

// Count counts the outcome of an id that did not fail.
func (r *Reloaded) Count(outcome engine.Outcome) {
	switch {
	case outcome.Absent:
		r.Absent++
	case outcome.Changed:
		r.Changed++
	default:
		r.Unchanged++
	}
}

// Invalidated is the result of an invalidation.
type Invalidated struct {
	Dataset     string `json:"dataset"`
	All         bool   `json:"all"`
	Invalidated int    `json:"invalidated"`
	Failures
}
