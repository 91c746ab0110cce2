package report_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
)

type recorder []string

func (r *recorder) Count(name string, event dataset.Event, n int) {
	*r = append(*r, fmt.Sprintln(name, event, n))
}

func (r *recorder) Observe(name string, measure dataset.Measure, value float64) {
	*r = append(*r, fmt.Sprintln(name, measure, value))
}

func TestMeasurementsReachTheObserverIfThereIsOne(t *testing.T) {
	var got recorder
	for _, observer := range []dataset.Observer{nil, &got} {
		r := report.New("sku", observer, slog.New(slog.DiscardHandler))
		r.Count(dataset.KeyLoaded, 3)
		r.ObserveFlag(dataset.RedisUp, true)
		r.ObserveFlag(dataset.BreakerOpen, false)
	}
	want := recorder{fmt.Sprintln("sku", dataset.KeyLoaded, 3), fmt.Sprintln("sku", dataset.RedisUp, 1), fmt.Sprintln("sku", dataset.BreakerOpen, 0)}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAWarningNamesItsDatasetAndIsLeftOutAtShutdown(t *testing.T) {
	var log strings.Builder
	r := report.New("sku", nil, slog.New(slog.NewTextHandler(&log, nil)))
	ctx, stop := context.WithCancel(t.Context())
	r.Warn(ctx, "fine", nil)
	r.Warn(ctx, "failed", errors.New("broken"))
	stop()
	r.Warn(ctx, "stopping", ctx.Err())
	if _, rest, _ := strings.Cut(log.String(), "msg="); rest != "failed dataset=sku error=broken\n" {
		t.Errorf("the log is %q", log.String())
	}
}
