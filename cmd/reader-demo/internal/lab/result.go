package lab

import (
	"fmt"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Result is what a scenario measured.
type Result struct {
	// Summary says which reads the scores belong to or, if Failed is set, why there are no scores.
	Summary     string       `json:"summary"`
	Failed      bool         `json:"failed,omitempty"`
	Comparisons []Comparison `json:"comparisons"`
}

// Comparison is one figure, for both sides.
type Comparison struct {
	Unit     string `json:"unit"` // of the scores' values
	Everwarm Score  `json:"everwarm"`
	Aside    Score  `json:"aside"`
}

// Score is one side's figure. The page never shows a result without its failed reads.
type Score struct {
	Value int64 `json:"value"` // lower is better
	// LowerBound says that the demo stopped looking at Value, so the real figure is higher.
	LowerBound  bool `json:"lowerBound,omitempty"`
	Reads       int  `json:"reads"`
	FailedReads int  `json:"failedReads"`
}

// compare puts each side's value with the reads that it was measured on.
func compare(unit string, values pair[int64], reads pair[readStats]) Comparison {
	score := func(side int) Score {
		return Score{Value: values[side], Reads: reads[side].total, FailedReads: reads[side].failed}
	}
	return Comparison{Unit: unit, Everwarm: score(everwarm), Aside: score(cacheAside)}
}

// sprintf prints numbers with their thousands apart.
func sprintf(format string, args ...any) string {
	return message.NewPrinter(language.English).Sprintf(format, args...)
}

func compareLatency(reads pair[readStats]) string {
	return fmt.Sprintf("p99: everwarm %s, cache-aside %s.", formatLatency(reads[everwarm].p99), formatLatency(reads[cacheAside].p99))
}

// formatLatency gives only a lower bound for a read that reached readTimeout, where it was cut short.
func formatLatency(d time.Duration) string {
	if d >= readTimeout {
		return "over " + formatDuration(readTimeout)
	}
	return formatDuration(d)
}

func formatDuration(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%d\u00a0µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%d\u00a0ms", d.Milliseconds())
	}
	return fmt.Sprintf("%g\u00a0s", d.Round(100*time.Millisecond).Seconds())
}
