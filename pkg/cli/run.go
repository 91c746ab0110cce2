package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/access"
	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/fleet"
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

A wrong query or password, a missing right or trigger, or a replica in place of
the primary ends it. A server that is down does not: it waits. On SIGTERM it
finishes the jobs that it has taken, and exits 0.`,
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
	if err := errors.Join(a.checkRedisAccess(ctx), a.awaitChecked(ctx)); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	if err = w.Run(ctx); errors.Is(err, postgres.ErrNotInstalled) || errors.Is(err, fleet.ErrOtherDatabase) {
		return misuse(err, "")
	}
	return err
}

// checkRedisAccess fails only if Redis answers and refuses: the worker outlasts one that is down.
func (a *app) checkRedisAccess(ctx context.Context) error {
	for _, rdb := range []redis.UniversalClient{a.cache, a.queue} {
		if rdb == nil {
			continue
		}
		conn, err := redisconn.New(rdb, a.file.Prefix, a.log)
		if err != nil {
			return err
		}
		err = access.Check(ctx, conn, a.namesOn(rdb))
		conn.Tasks.Close()
		if redis.IsAuthError(err) {
			return misuse(err, "check the user and password in the Redis URL")
		} else if errors.Is(err, access.ErrRefused) {
			return misuse(err, "")
		}
	}
	return nil
}

// awaitChecked returns Postgres's verdict on the server and on every query, however
// long that takes. Nothing may be served before: an unchecked filter could hide rows.
func (a *app) awaitChecked(ctx context.Context) error {
	for log := quiet.Logger(a.log); a.usesPostgres(); background.Sleep(ctx, time.Second) {
		_, err := a.checkPostgresServer(ctx)
		for i := 0; err == nil && i < len(a.datasets); i++ {
			_, err = a.bindChecked(ctx, a.datasets[i])
		}
		if !errors.Is(err, dataset.ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		log.Warn("waiting for Postgres", "error", err)
	}
	return nil
}
