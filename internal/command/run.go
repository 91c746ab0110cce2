package command

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/command/access"
	"github.com/everwarm/everwarm/internal/command/config"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/worker"
)

// reloadTimeout bounds the checks of a reloaded file, and then the start of its worker.
const reloadTimeout = 15 * time.Second

func (a *app) runCommand() *cobra.Command {
	return a.serving("everwarm-refresher", &cobra.Command{
		Use:   "run",
		Short: "Be one member of the refresher fleet",
		Long: `Be one member of the refresher fleet, and serve /healthz, /readyz and /metrics.

It exits if a query or password is wrong, a right or trigger is missing, or a
server is a replica. If a server is down, it waits. SIGHUP reloads the file.
On SIGTERM it finishes the jobs that it has taken, and exits 0.`,
		Example: "  refresher run -c /etc/everwarm.yaml --log-format json",
		Args:    cobra.NoArgs,
	}, a.run)
}

func (a *app) run(ctx context.Context, s *service) error {
	first, err := newRefresher(ctx, s, a.fork(), nil)
	if err != nil {
		return err
	}
	var current atomic.Pointer[refresher]
	current.Store(first)
	defer func() { current.Load().close(nil) }()
	probes := &port{
		server: newProbeServer(func() error { return current.Load().worker.Ready() }, s.metrics), log: a.log.With("version", a.version),
		hint: "give each refresher on a host its own listen address in " + a.path + ", or listen: off",
	}
	defer probes.server.Close() // so they are also served while it drains
	if err := probes.moveTo(a.file.Listen); err != nil {
		return err
	}
	if err := first.check(ctx); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	first.start(ctx)
	for {
		r := current.Load()
		select {
		case <-r.ended:
			return r.err
		case <-s.hangup:
			s.reload(ctx, r.app, func(file *app) error {
				next, err := r.startSuccessor(ctx, s, file, probes)
				if err == nil {
					current.Store(next)
					r.close(next)
				}
				return err
			})
		}
	}
}

// refresher is the worker of one reading of the file.
type refresher struct {
	app *app
	// database owns the pool. A reload keeps it if it can, so that Postgres sees no more connections.
	database *app
	worker   *worker.Worker

	stop  context.CancelFunc // nil until it has started
	ended chan struct{}
	err   error
}

// newRefresher connects to nothing. previous may be nil.
func newRefresher(ctx context.Context, s *service, a *app, previous *refresher) (_ *refresher, err error) {
	r := &refresher{app: a, database: a.fork(), ended: make(chan struct{})}
	if previous != nil && sharesPool(previous.app.file, a.file) {
		r.database = previous.database
	}
	if a.usesPostgres() {
		err = r.database.openPostgres(ctx)
		a.pool, a.scans = r.database.pool, r.database.scans
	}
	if err == nil {
		r.worker, err = a.newWorker(ctx, s.traced(s.observer), a.datasets...)
	}
	if err != nil {
		r.close(previous)
		return nil, err
	}
	return r, nil
}

func sharesPool(a, b *config.File) bool {
	first, _ := a.PostgresURL()
	second, _ := b.PostgresURL()
	return first == second && a.Guard.MaxConcurrent == b.Guard.MaxConcurrent
}

func (r *refresher) check(ctx context.Context) error {
	return errors.Join(r.app.checkRedisAccess(ctx), r.app.awaitChecked(ctx))
}

func (r *refresher) start(ctx context.Context) {
	ctx, r.stop = context.WithCancel(ctx)
	go func() {
		defer close(r.ended)
		if r.err = r.worker.Run(ctx); errors.Is(r.err, postgres.ErrNotInstalled) || errors.Is(r.err, fleet.ErrOtherDatabase) {
			r.err = misuse(r.err, "")
		}
	}()
}

// startSuccessor returns when the worker of another file serves beside this
// one. The fleet sees a rolling deployment, so no job or request goes unserved.
func (r *refresher) startSuccessor(ctx context.Context, s *service, file *app, probes *port) (*refresher, error) {
	next, err := newRefresher(ctx, s, file, r)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	if err = next.check(limited); err == nil {
		err = probes.moveTo(file.file.Listen)
	}
	if err == nil {
		next.start(ctx)
		err = next.awaitReady(ctx)
	}
	if err != nil {
		next.close(r)
		return nil, errors.Join(err, probes.moveTo(r.app.file.Listen))
	}
	return next, nil
}

func (r *refresher) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	for {
		err := r.worker.Ready()
		if err == nil || !background.Sleep(ctx, 10*time.Millisecond) {
			return err
		}
		select {
		case <-r.ended:
			return cmp.Or(r.err, err)
		default:
		}
	}
}

// close drains the worker, and closes the connections that other does not use. other may be nil.
func (r *refresher) close(other *refresher) {
	if r.stop != nil {
		r.stop()
		<-r.ended
	}
	r.app.close()
	if other == nil || other.database != r.database {
		r.database.close()
	}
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
// long that takes. Nothing may be served until then: an unchecked filter could hide
// rows.
func (a *app) awaitChecked(ctx context.Context) error {
	for log := report.Quiet(a.log); ; background.Sleep(ctx, time.Second) {
		var err error
		if a.usesPostgres() {
			_, err = a.checkPostgresServer(ctx)
		}
		for i := 0; err == nil && i < len(a.datasets); i++ {
			_, err = a.bindChecked(ctx, a.datasets[i])
		}
		if !errors.Is(err, dataset.ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		log.Warn("waiting for Postgres", "error", err)
	}
}
