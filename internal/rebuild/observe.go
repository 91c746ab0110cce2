package rebuild

import (
	"context"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Count tells the observer of n events in this dataset.
func (l *Loader) Count(event dataset.Event, n int) { l.observer.Count(l.Dataset.Name, event, n) }

// Observe tells the observer a measure of this dataset.
func (l *Loader) Observe(measure dataset.Measure, value float64) {
	l.observer.Observe(l.Dataset.Name, measure, value)
}

// ObserveFlag is Observe for a measure that is 1 or 0.
func (l *Loader) ObserveFlag(measure dataset.Measure, set bool) {
	value := 0.0
	if set {
		value = 1
	}
	l.Observe(measure, value)
}

// ObserveHealth reports the levels that readers and workers both know.
func (l *Loader) ObserveHealth(redisUp bool) {
	l.ObserveFlag(dataset.RedisUp, redisUp)
	l.ObserveFlag(dataset.BreakerOpen, l.Gate.Open())
	l.Observe(dataset.Refreshers, float64(l.Data.State().Refreshers))
}

// Warn logs an error, unless there is none or ctx has ended.
func (l *Loader) Warn(ctx context.Context, message string, err error) {
	if err != nil && ctx.Err() == nil {
		l.Log.Warn(message, "dataset", l.Dataset.Name, "error", err)
	}
}

type unobserved struct{}

func (unobserved) Count(string, dataset.Event, int)         {}
func (unobserved) Observe(string, dataset.Measure, float64) {}
