package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	namespace    = "everwarm"
	datasetLabel = "dataset"
)

// families says which metric each event and measure feeds. Each of the vectors
// in its maps has one label left to fill, the dataset.
type families struct {
	counters   map[dataset.Event]*prometheus.CounterVec
	histograms map[dataset.Measure]*prometheus.HistogramVec
	gauges     map[dataset.Measure]*prometheus.GaugeVec
	marks      *prometheus.CounterVec
	all        collectors
}

func newFamilies() *families {
	f := &families{}
	reads := f.counter("reads_total", "Reads, by what answered them.", "source")
	queries := f.counter("queries_total", "Calls of the loader, by result.", "result")
	keys := f.counter("keys_loaded_total", "Loads of a key, by result.", "result")
	f.counters = map[dataset.Event]*prometheus.CounterVec{
		dataset.ReadLocal:    reads.MustCurryWith(prometheus.Labels{"source": "local"}),
		dataset.ReadRedis:    reads.MustCurryWith(prometheus.Labels{"source": "redis"}),
		dataset.ReadLoad:     reads.MustCurryWith(prometheus.Labels{"source": "load"}),
		dataset.ReadFilter:   reads.MustCurryWith(prometheus.Labels{"source": "filter"}),
		dataset.ReadFallback: reads.MustCurryWith(prometheus.Labels{"source": "fallback"}),
		dataset.ReadFailed:   reads.MustCurryWith(prometheus.Labels{"source": "failed"}),
		dataset.QueryDone:    queries.MustCurryWith(prometheus.Labels{"result": "ok"}),
		dataset.QueryFailed:  queries.MustCurryWith(prometheus.Labels{"result": "failed"}),
		dataset.KeyLoaded:    keys.MustCurryWith(prometheus.Labels{"result": "ok"}),
		dataset.KeyFailed:    keys.MustCurryWith(prometheus.Labels{"result": "failed"}),
		dataset.ReadShed:     f.counter("reads_shed_total", "Reads that could not get a load in time."),
		dataset.KeySwept:     f.counter("keys_swept_total", "Unread keys that were removed from Redis."),
		dataset.KeyEvicted:   f.counter("keys_evicted_total", "Keys that were removed because Redis was nearly full."),
		dataset.JobDropped:   f.counter("jobs_dropped_total", "Malformed jobs that were dropped."),
	}
	f.marks = f.counter("marks_total", "Marks of keys or of the whole dataset, by the table that was written and the reason.", "table", "scope", "reason")
	f.histograms = map[dataset.Measure]*prometheus.HistogramVec{
		dataset.AgeServed: f.histogram("served_age_seconds", "Time since the served value was loaded, for a sample of the reads.",
			0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 6*3600, 24*3600),
		dataset.QueryTime: f.histogram("query_duration_seconds", "Time that one call of the loader took.",
			0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120),
	}
	f.gauges = map[dataset.Measure]*prometheus.GaugeVec{
		dataset.BacklogJobs: f.gauge("backlog_jobs", "Jobs that wait in the dataset's queues."),
		dataset.BacklogAge:  f.gauge("backlog_age_seconds", "Time that the oldest waiting job has waited."),
		dataset.FeedLag:     f.gauge("feed_lag_seconds", "Age of the oldest commit that the change feed may have yet to mark."),
		dataset.FilterInUse: f.gauge("filter_in_use", "1 if the Bloom filter is whole and trusted, else 0."),
		dataset.Refreshers:  f.gauge("refreshers", "Live refreshers that serve the dataset."),
		dataset.HotKeys:     f.gauge("hot_keys", "Keys that are hot."),
		dataset.BreakerOpen: f.gauge("breaker_open", "1 while the circuit breaker is open, else 0."),
		dataset.RedisMemory: f.gauge("redis_memory_ratio", "The share of maxmemory that the fullest Redis master uses; 0 without a limit."),
		dataset.RedisUp:     f.gauge("redis_up", "1 while Redis answers, else 0."),
	}
	return f
}

func (f *families) counter(name, help string, labels ...string) *prometheus.CounterVec {
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, append(labels, datasetLabel))
	f.all = append(f.all, vec)
	return vec
}

func (f *families) histogram(name, help string, buckets ...float64) *prometheus.HistogramVec {
	vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Namespace: namespace, Name: name, Help: help, Buckets: buckets}, []string{datasetLabel})
	f.all = append(f.all, vec)
	return vec
}

func (f *families) gauge(name, help string) *prometheus.GaugeVec {
	vec := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, []string{datasetLabel})
	f.all = append(f.all, vec)
	return vec
}

// collectors registers as one, so that a conflict leaves nothing half registered.
type collectors []interface {
	prometheus.Collector
	DeletePartialMatch(prometheus.Labels) int
}

func (cs collectors) Describe(out chan<- *prometheus.Desc) {
	for _, c := range cs {
		c.Describe(out)
	}
}

func (cs collectors) Collect(out chan<- prometheus.Metric) {
	for _, c := range cs {
		c.Collect(out)
	}
}
