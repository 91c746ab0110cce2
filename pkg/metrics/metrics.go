// Package metrics exports what readers and workers measure to Prometheus.
// Every name starts with everwarm_ and has a dataset label; none has a label per key.
package metrics

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Metrics is a dataset.Observer. It is safe for concurrent use, so the readers
// and workers of a process can share one.
type Metrics struct {
	families *families
	datasets sync.Map // dataset name to *series
}

var _ dataset.MarkObserver = (*Metrics)(nil)

// series holds one dataset's metrics, so that recording hashes no labels.
type series struct {
	counters map[dataset.Event]prometheus.Counter
	measures map[dataset.Measure]func(float64)
}

// New registers the metrics with registerer. It fails if they are there already.
func New(registerer prometheus.Registerer) (*Metrics, error) {
	if registerer == nil {
		return nil, errors.New("metrics: the registerer is nil")
	}
	m := &Metrics{families: newFamilies()}
	if err := registerer.Register(m.families.all); err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	return m, nil
}

// Count adds n occurrences of an event.
func (m *Metrics) Count(name string, event dataset.Event, n int) {
	if counter, ok := m.series(name).counters[event]; ok && n > 0 {
		counter.Add(float64(n))
	}
}

// Observe records one value of a measure.
func (m *Metrics) Observe(name string, measure dataset.Measure, value float64) {
	if record, ok := m.series(name).measures[measure]; ok {
		record(value)
	}
}

// CountMarks adds n marks. A cause has no series until its first mark.
func (m *Metrics) CountMarks(name, table, reason string, n int) {
	scope := "key"
	if report.Reason(reason).Whole() {
		scope = "whole"
	}
	// Prometheus takes only UTF-8, and a database may have another encoding.
	counter, err := m.families.marks.GetMetricWithLabelValues(strings.ToValidUTF8(table, "\uFFFD"), scope, reason, name)
	if err == nil && n > 0 {
		counter.Add(float64(n))
	}
}

// Forget removes the metrics of a dataset that the process no longer serves.
// Its gauges would otherwise keep their last values, and their alerts.
func (m *Metrics) Forget(name string) {
	m.datasets.Delete(name)
	for _, vec := range m.families.all {
		vec.DeletePartialMatch(prometheus.Labels{"dataset": name})
	}
}

func (m *Metrics) series(name string) *series {
	s, ok := m.datasets.Load(name)
	if !ok {
		s, _ = m.datasets.LoadOrStore(name, m.newSeries(name))
	}
	return s.(*series)
}

// newSeries starts counters and histograms at zero, so that rate() sees their
// first event. A gauge appears with its first value: a zero that nobody
// measured would say that Redis is down or that no refresher is alive.
func (m *Metrics) newSeries(name string) *series {
	s := &series{counters: map[dataset.Event]prometheus.Counter{}, measures: map[dataset.Measure]func(float64){}}
	for event, vec := range m.families.counters {
		s.counters[event] = vec.WithLabelValues(name)
	}
	for measure, vec := range m.families.histograms {
		s.measures[measure] = vec.WithLabelValues(name).Observe
	}
	for measure, vec := range m.families.gauges {
		gauge := sync.OnceValue(func() prometheus.Gauge { return vec.WithLabelValues(name) })
		s.measures[measure] = func(value float64) { gauge().Set(value) }
	}
	return s
}
