package metrics_test

import (
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/metrics"
)

func open(t testing.TB) (*metrics.Metrics, *prometheus.Registry) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	m, err := metrics.New(registry)
	if err != nil {
		t.Fatal(err)
	}
	return m, registry
}

// scrape returns each series, named by its metric and label values, with its value or sum.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := []string{family.GetName()}
			for _, label := range m.GetLabel() {
				name = append(name, label.GetValue())
			}
			values[strings.Join(name, " ")] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return values
}

func TestEachEventAndMeasureHasItsSeries(t *testing.T) {
	m, registry := open(t)
	want := map[string]float64{}
	for event, name := range map[dataset.Event]string{
		dataset.ReadLocal: "reads_total sku local", dataset.ReadRedis: "reads_total sku redis",
		dataset.ReadLoad: "reads_total sku load", dataset.ReadFilter: "reads_total sku filter",
		dataset.ReadFallback: "reads_total sku fallback", dataset.ReadFailed: "reads_total sku failed",
		dataset.QueryDone: "queries_total sku ok", dataset.QueryFailed: "queries_total sku failed",
		dataset.KeyLoaded: "keys_loaded_total sku ok", dataset.KeyFailed: "keys_loaded_total sku failed",
		dataset.ReadShed: "reads_shed_total sku", dataset.KeySwept: "keys_swept_total sku", dataset.JobDropped: "jobs_dropped_total sku",
		dataset.KeyEvicted: "keys_evicted_total sku",
	} {
		m.Count("sku", event, 100)
		m.Count("sku", event, int(event))
		want["everwarm_"+name] = 100 + float64(event)
	}
	for measure, name := range map[dataset.Measure]string{
		dataset.AgeServed: "served_age_seconds", dataset.QueryTime: "query_duration_seconds",
		dataset.BacklogJobs: "backlog_jobs", dataset.BacklogAge: "backlog_age_seconds", dataset.FeedLag: "feed_lag_seconds",
		dataset.FilterInUse: "filter_in_use", dataset.Refreshers: "refreshers", dataset.HotKeys: "hot_keys",
		dataset.BreakerOpen: "breaker_open", dataset.RedisUp: "redis_up", dataset.RedisMemory: "redis_memory_ratio",
	} {
		m.Observe("sku", measure, 0.5+float64(measure))
		want["everwarm_"+name+" sku"] = 0.5 + float64(measure)
	}
	got := scrape(t, registry)
	for name, value := range want {
		if got[name] != value {
			t.Errorf("%s = %v, want %v", name, got[name], value)
		}
	}
	if len(got) != len(want) {
		t.Errorf("got %d series, want %d", len(got), len(want))
	}
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

func TestCountersStartAtZeroAndGaugesWhenMeasured(t *testing.T) {
	m, registry := open(t)
	m.Observe("sku", dataset.HotKeys, 5)
	m.Observe("sku", dataset.HotKeys, 2)
	m.Count("sku", dataset.QueryFailed, -1)
	m.Count("sku", 255, 1)
	m.Observe("sku", 255, 1)
	got := scrape(t, registry)
	if value, ok := got["everwarm_queries_total sku failed"]; !ok || value != 0 {
		t.Errorf("the unused counter is %v, exported: %v", value, ok)
	}
	if _, ok := got["everwarm_redis_up sku"]; ok {
		t.Error("a gauge that nobody measured is exported")
	}
	if got["everwarm_hot_keys sku"] != 2 {
		t.Errorf("the gauge is %v, want its last value", got["everwarm_hot_keys sku"])
	}
}

func TestMarksAreCountedByCauseUntilTheDatasetIsForgotten(t *testing.T) {
	m, registry := open(t)
	m.CountMarks("sku", "skus", "key", 3)
	m.CountMarks("sku", "skus", "key", -1)
	m.CountMarks("sku", "gr\xfcn", "bulk", 1)
	want := map[string]float64{"everwarm_marks_total sku key key skus": 3, "everwarm_marks_total sku bulk whole gr\uFFFDn": 1}
	if got := scrape(t, registry); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	m.Forget("sku")
	if got := scrape(t, registry); len(got) != 0 {
		t.Errorf("got %v", got)
	}
}

func TestConcurrentFirstUseLosesNothing(t *testing.T) {
	m, registry := open(t)
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() {
			m.Count("a", dataset.ReadLocal, 1)
			m.Count("b", dataset.ReadLocal, 2)
			m.Observe("a", dataset.RedisUp, 1)
		})
	}
	wg.Wait()
	if got := scrape(t, registry); got["everwarm_reads_total a local"] != 16 || got["everwarm_reads_total b local"] != 32 {
		t.Errorf("got %v", got)
	}
}

func TestRecordingDoesNotAllocate(t *testing.T) {
	m, _ := open(t)
	name := strings.ToLower("SKU")
	if n := testing.AllocsPerRun(100, func() {
		m.Count(name, dataset.ReadLocal, 1000)
		m.Observe(name, dataset.AgeServed, 1.5)
		m.Observe(name, dataset.FeedLag, 1.5)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestNewRefusesAnUnusableRegisterer(t *testing.T) {
	_, used := open(t)
	for _, registerer := range []prometheus.Registerer{nil, used} {
		if _, err := metrics.New(registerer); err == nil {
			t.Errorf("New(%T) succeeded", registerer)
		}
	}
}

func BenchmarkObserve(b *testing.B) {
	m, _ := open(b)
	for b.Loop() {
		m.Observe("sku", dataset.AgeServed, 12)
	}
}
