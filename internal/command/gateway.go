package command

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/internal/command/gateway"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/reader"
)

// gatewayDrain is how long the requests under way at SIGTERM may take.
const gatewayDrain = 20 * time.Second

func (a *app) gatewayCommand() *cobra.Command {
	return a.serving("everwarm-gateway", &cobra.Command{
		Use:   "gateway",
		Short: "Serve the datasets over HTTP, to programs in any language",
		Long: `Serve the datasets over HTTP, to programs in any language. It reads from Redis
and asks the refreshers for loads, so it needs no database credentials.

Every request needs the file's gateway.token, except a read of a dataset that has
public: true. With the token, Cache-Control: no-cache makes a read see every earlier
commit. SIGHUP reloads the file. On SIGTERM it finishes the requests under way, and
exits 0.`,
		Example: `  refresher gateway
  curl -H "Authorization: Bearer $GATEWAY_TOKEN" localhost:8480/v1/sku/42`,
		Args: cobra.NoArgs,
	}, a.serveGateway)
}

func (a *app) serveGateway(ctx context.Context, s *service) error {
	a.limitMemory(gateway.MemoryLimit)
	g := &gatewayServer{service: s}
	g.port = port{server: gateway.NewServer(g, a.log), log: a.log.With("version", a.version), hint: "set another gateway.listen in " + a.path}
	if err := g.apply(ctx, a.fork()); err != nil {
		return err
	}
	for {
		select {
		case <-s.hangup:
			s.reload(ctx, g.current.Load().app, func(next *app) error { return g.apply(ctx, next) })
		case <-ctx.Done():
			g.drain(context.WithoutCancel(ctx))
			return nil
		}
	}
}

// gatewayServer passes each request to the handler of the file that is in force.
type gatewayServer struct {
	*service
	port    port
	current atomic.Pointer[gatewayHandler]
}

// gatewayHandler serves one reading of the file.
type gatewayHandler struct {
	*gateway.Handler
	app     *app
	readers *readers
}

// readers holds a reader for each dataset. A reload keeps them, and so their
// local cache, unless it changes Redis or the datasets.
type readers struct {
	app    *app // owns their connections
	client *reader.Client
	list   []gateway.Source // in the order of the datasets
	inUse  sync.RWMutex     // read-locked by each request, and locked for good when a reload has replaced them
}

func (g *gatewayServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := g.current.Load()
	for !h.readers.inUse.TryRLock() {
		h = g.current.Load() // a reload has just replaced it
	}
	defer h.readers.inUse.RUnlock()
	h.ServeHTTP(w, r)
}

// apply puts a file in force. If it fails, the old one stays.
func (g *gatewayServer) apply(ctx context.Context, next *app) error {
	old := g.current.Load()
	settings, err := next.file.Gateway()
	if err != nil {
		return misuse(err, "")
	}
	h := &gatewayHandler{app: next}
	cfg := gateway.Config{Token: settings.Token, Metrics: g.metrics, Version: g.version, Trace: g.callerSpan(), Logger: g.log}
	if old != nil && readsAlike(old.app, next) {
		h.readers = old.readers
	} else {
		if h.readers, err = g.openReaders(ctx, next); err == nil && old != nil {
			// A gateway may start while Redis is down, but a reload must not replace working
			// readers with ones that cannot reach it.
			_, err = h.readers.list[0].Data().State.Poll(ctx)
		}
	}
	if err == nil {
		cfg.Datasets, err = h.datasets()
	}
	if err != nil {
		next.close()
		return err
	}
	h.Handler = gateway.New(cfg)
	if old == nil {
		g.current.Store(h) // before the first request
	}
	if err := g.port.moveTo(settings.Listen); err != nil {
		h.Close()
		next.close()
		return err
	}
	if g.current.Store(h); old != nil {
		if old.Close(); old.readers != h.readers {
			old.readers.close()
		}
	}
	if settings.Token == "" && slices.ContainsFunc(next.datasets, func(def definition) bool { return !def.public }) {
		g.log.Warn("the file has no gateway.token, so only datasets with public: true can be read")
	}
	return nil
}

// readsAlike reports whether the readers of one file will do for another.
func readsAlike(a, b *app) bool {
	return a.file.Redis == b.file.Redis && a.file.Queue == b.file.Queue && a.file.Prefix == b.file.Prefix &&
		slices.EqualFunc(a.datasets, b.datasets, func(x, y definition) bool {
			return x.Name == y.Name && slices.Equal(x.Key, y.Key) && x.Timeout == y.Timeout && x.isRanking() == y.isRanking()
		})
}

func (g *gatewayServer) openReaders(ctx context.Context, a *app) (*readers, error) {
	if err := a.openRedis(); err != nil {
		return nil, err
	}
	if err := a.checkRedisAccess(ctx); err != nil {
		return nil, err
	}
	client, err := reader.New(a.cache, reader.Config{Prefix: a.file.Prefix, Queue: a.queue, Logger: a.log, Observer: g.traced(g.observer)})
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() { _ = client.Close() })
	// Each waits a while for a Redis that is down, so they wait together.
	opened := make([]gateway.Source, len(a.datasets))
	var all errgroup.Group
	for i, def := range a.datasets {
		open := gateway.OpenValues
		if def.isRanking() {
			open = gateway.OpenBoards
		}
		all.Go(func() (err error) {
			opened[i], err = open(client, def.remote())
			return err
		})
	}
	return &readers{app: a, client: client, list: opened}, all.Wait()
}

// close waits for the requests that use the readers. Their successors need the local cache's memory meanwhile.
func (r *readers) close() {
	seal.Open(r.client).EmptyLocal()
	r.inUse.Lock()
	r.app.close()
}

func (h *gatewayHandler) datasets() ([]gateway.Dataset, error) {
	served := make([]gateway.Dataset, len(h.app.datasets))
	for i, def := range h.app.datasets {
		filled := *def.Dataset
		if def.sql != nil {
			def.sql.Bind(nil, &filled) // only a dataset with a loader gets its defaults
		}
		ds, err := spec.Of(&filled)
		if err != nil {
			return nil, err
		}
		served[i] = gateway.Dataset{
			Source: h.readers.list[i], Public: def.public, TTL: ds.TTL, NullTTL: ds.NullTTL, MaxStale: ds.MaxStale, MaxLag: ds.MaxLag,
		}
	}
	return served, nil
}

func (g *gatewayServer) drain(ctx context.Context) {
	g.log.Info("gateway is draining")
	ctx, cancel := context.WithTimeout(ctx, gatewayDrain)
	defer cancel()
	if g.port.server.Shutdown(ctx) != nil {
		_ = g.port.server.Close()
	}
	h := g.current.Load()
	h.Close()
	h.readers.app.close()
}
