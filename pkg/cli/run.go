package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/quiet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/metrics"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func (a *app) runCommand() *cobra.Command {
	var format string
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Be one member of the refresher fleet",
		Long: `Be one member of the refresher fleet, and serve /healthz, /readyz and /metrics.

A wrong query or password, or a missing trigger, ends it. A server that is down
does not: it waits. On SIGTERM it finishes the jobs that it has taken, and exits 0.`,
		Example: "  refresher run -c /etc/everwarm.yaml --log-format json",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if a.json = format == "json"; !a.json && format != "text" {
				return fmt.Errorf("--log-format is text or json, not %.60q", format)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&format, "log-format", "text", "the `format` of the log on stderr: text or json")
	cmd.Flags().TextVar(&level, "log-level", slog.LevelInfo, "the lowest `level` to log: debug, info, warn or error")
	return a.action(cmd, func(ctx context.Context, _ []string) error {
		options := &slog.HandlerOptions{Level: level}
		if a.log = slog.New(slog.NewTextHandler(a.stderr, options)); a.json {
			a.log = slog.New(slog.NewJSONHandler(a.stderr, options))
		}
		a.shareLog(a.log)
		return a.run(ctx)
	})
}

func (a *app) run(ctx context.Context) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	observer, err := metrics.New(registry)
	if err != nil {
		return err
	}
	w, err := a.newWorker(ctx, observer, a.datasets...)
	if err != nil {
		return err
	}
	if err := a.listen(w.Ready, registry); err != nil {
		return err
	}
	if err := errors.Join(a.checkRedisLogin(ctx), a.awaitChecked(ctx)); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	if err = w.Run(ctx); errors.Is(err, postgres.ErrNotInstalled) {
		return misuse(err, "")
	}
	return err
}

// checkRedisLogin fails only if Redis answers and refuses: the worker outlasts one that is down.
func (a *app) checkRedisLogin(ctx context.Context) error {
	for _, rdb := range []redis.UniversalClient{a.cache, a.queue} {
		if rdb == nil {
			continue
		}
		if err := redisconn.Do(ctx, func(ctx context.Context) error { return rdb.Ping(ctx).Err() }); redis.IsAuthError(err) {
			return misuse(err, "check the user and password in the Redis URL")
		}
	}
	return nil
}

// awaitChecked returns Postgres's verdict on every query, however long that
// takes. Nothing may be served before: an unchecked filter could hide rows.
func (a *app) awaitChecked(ctx context.Context) error {
	log := quiet.Logger(a.log)
	for _, def := range a.datasets {
		_, err := a.bindChecked(ctx, def)
		for errors.Is(err, dataset.ErrUnavailable) && ctx.Err() == nil {
			if refusesLogin(err) {
				return misuse(err, "check the user, password and database in the postgres URL")
			}
			log.Warn("waiting for Postgres", "error", err)
			background.Sleep(ctx, time.Second)
			_, err = a.bindChecked(ctx, def)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// refusesLogin reports whether Postgres is up, but knows no such user, password or database.
func refusesLogin(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(refusal.Code, "28") || refusal.Code == "3D000")
}
