// Package report tells the outside what the cache does. It sends measurements to the
// user's observer, traffic to the fleet's sums, and warnings to a log that they cannot flood.
package report

import (
	"context"
	"log/slog"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Reporter is safe for concurrent use.
type Reporter struct {
	Log     *slog.Logger // names the dataset in each line
	Tracer  Tracer       // nil unless the observer is one
	Traffic Meter

	dataset  string
	observer dataset.Observer
}

// New returns the reporter of a dataset. The observer may be nil.
func New(name string, observer dataset.Observer, log *slog.Logger) *Reporter {
	tracer, _ := observer.(Tracer)
	return &Reporter{Log: log.With("dataset", name), Tracer: tracer, dataset: name, observer: observer}
}

// Count adds n occurrences of an event.
func (r *Reporter) Count(event dataset.Event, n int) {
	r.Traffic.Count(event, n)
	if r.observer != nil {
		r.observer.Count(r.dataset, event, n)
	}
}

// Observe records one value of a measure.
func (r *Reporter) Observe(measure dataset.Measure, value float64) {
	r.Traffic.Observe(measure, value)
	if r.observer != nil {
		r.observer.Observe(r.dataset, measure, value)
	}
}

// ObserveFlag is Observe for a measure that is 1 or 0.
func (r *Reporter) ObserveFlag(measure dataset.Measure, set bool) {
	value := 0.0
	if set {
		value = 1
	}
	r.Observe(measure, value)
}

// Warn logs an error, unless there is none or ctx has ended.
func (r *Reporter) Warn(ctx context.Context, message string, err error) {
	if err != nil && ctx.Err() == nil {
		r.Log.Warn(message, "error", err)
	}
}
