package command

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"golang.org/x/sync/semaphore"

	"github.com/everwarm/everwarm/internal/command/bounded"
	"github.com/everwarm/everwarm/pkg/metrics"
)

// service is what a command that runs until it is stopped keeps through each reload of its file.
type service struct {
	invocation
	hangup   <-chan os.Signal
	observer *metrics.Metrics
	metrics  http.Handler
}

// serving is like action, for a command that runs until it is stopped. It adds the
// flags for the log. name is the service's name in traces.
func (a *app) serving(name string, cmd *cobra.Command, serve func(context.Context, *service) error) *cobra.Command {
	var format string
	var level slog.Level
	s := new(service)
	cmd.Flags().StringVar(&format, "log-format", "text", "the `format` of the log on stderr: text or json")
	cmd.Flags().TextVar(&level, "log-level", slog.LevelInfo, "the lowest `level` to log: debug, info, warn or error")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		s.hangup = a.hangups()
		if a.json = format == "json"; !a.json && format != "text" {
			return fmt.Errorf("--log-format is text or json, not %.60q", format)
		}
		return nil
	}
	return a.action(cmd, func(ctx context.Context, _ []string) (err error) {
		options := &slog.HandlerOptions{Level: level}
		if a.log = slog.New(slog.NewTextHandler(a.stderr, options)); a.json {
			a.log = slog.New(slog.NewJSONHandler(a.stderr, options))
		}
		a.shareLog(a.log)
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		if s.observer, err = metrics.New(registry); err != nil {
			return err
		}
		a.startTracing(ctx, name)
		s.invocation, s.metrics = a.invocation, limitScrapes(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		return serve(ctx, s)
	})
}

// limitScrapes serves a few scrapes at a time, since each holds a copy of every metric until its client has read it.
func limitScrapes(metrics http.Handler) http.Handler {
	const maxScrapes, scrapeTimeout = 4, 30 * time.Second
	running := semaphore.NewWeighted(maxScrapes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(scrapeTimeout)) // it fails if the connection is closed
		if !running.TryAcquire(1) {
			w.Header().Set("Retry-After", "1")
			http.Error(w, bounded.Busy, http.StatusServiceUnavailable)
			return
		}
		defer running.Release(1)
		metrics.ServeHTTP(w, r)
	})
}

// fork returns an app with the same file, and with connections that can be closed before the command ends.
func (a *app) fork() *app { return &app{invocation: a.invocation, file: a.file, datasets: a.datasets} }

// reload reads the file again, and has apply put it in force. If either fails,
// it logs why. apply must then have left the old file in force.
func (s *service) reload(ctx context.Context, old *app, apply func(next *app) error) {
	next := &app{invocation: s.invocation}
	err := next.load()
	if err == nil {
		err = apply(next)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		s.log.Error("could not reload the file, so the old one stays in force", "error", err)
		s.forgetMetrics(next, old)
	default:
		s.forgetMetrics(old, next)
		s.log.Info("reloaded the file", "datasets", len(next.datasets))
	}
}

// forgetMetrics removes the metrics of the datasets that gone has and current does not.
func (s *service) forgetMetrics(gone, current *app) {
	kept := current.names()
	for _, name := range gone.names() {
		if !slices.Contains(kept, name) {
			s.observer.Forget(name)
		}
	}
}
