package lab

import (
	"fmt"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Result is what a scenario measured.
type Result struct {
	// Line compares the two sides in a sentence.
	Line   string `json:"line"`
	Failed bool   `json:"failed,omitempty"`
	// Everwarm and Aside are the headline figures, in Unit. Lower is better.
	Everwarm int64  `json:"everwarm"`
	Aside    int64  `json:"aside"`
	Unit     string `json:"unit"`
}

// compareQueries reports the queries for one dataset.
func compareQueries(o pair[outcome], dataset string) Result {
	warm, plain := o[everwarm], o[cacheAside]
	r := Result{Unit: "Postgres queries", Everwarm: warm.queries[dataset], Aside: plain.queries[dataset]}
	r.Line = english().Sprintf("Queries for %d reads: %d by everwarm (%v), %d by cache-aside (%v).",
		warm.total(), r.Everwarm, warm.reads, r.Aside, plain.reads)
	return r
}

// english prints numbers with their thousands apart.
func english() *message.Printer { return message.NewPrinter(language.English) }

func (r reads) total() int { return r.answered + r.failed }

// percent is the share that was answered, rounded down.
func (r reads) percent() int { return 100 * r.answered / max(r.total(), 1) }

func (r reads) String() string {
	if r.failed > 0 {
		return english().Sprintf("p99 %s, %d failed", brief(r.p99), r.failed)
	}
	return "p99 " + brief(r.p99)
}

func brief(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%d\u00a0µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%d\u00a0ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.1f\u00a0s", d.Seconds())
}
