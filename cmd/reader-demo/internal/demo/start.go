package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/aside"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/lab"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/refresher"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/command/config"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/pkg/metrics"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/reader"
)

// asideConnections equals the queries that everwarm's guard allows at once.
const asideConnections = 16

func (d *demo) start(ctx context.Context, opts options) error {
	for _, step := range []func(context.Context, options) error{d.startRedis, d.startPostgres, d.startRefresher, d.startShops, d.openHotSet, d.awaitCatalogue} {
		if err := step(ctx, opts); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) startRedis(ctx context.Context, opts options) error {
	if d.redisURL = opts.redis; opts.redis != "" {
		d.servers = append(d.servers, "Redis: yours, under a prefix of the demo's own")
		return nil
	}
	wanted, about := sandbox.RedisOptions{AllowEmbedded: true}, "Redis: a private redis-server"
	if opts.cluster {
		wanted, about = sandbox.RedisOptions{Topology: sandbox.Cluster}, "Redis: a private cluster of 3 masters"
	}
	server, err := sandbox.StartRedis(ctx, wanted)
	if err != nil {
		return err
	}
	d.closeLater(server.Close)
	if server.Embedded {
		about = "Redis: the embedded miniredis, since redis-server is not installed"
	}
	if opts.postgres == "" {
		d.Redis = server
	}
	d.redisURL, d.servers = server.URL(), append(d.servers, about)
	return nil
}

func (d *demo) startPostgres(ctx context.Context, opts options) (err error) {
	about := "Postgres: yours, in the schema everwarm_demo"
	if d.postgresURL = opts.postgres; opts.postgres == "" {
		server, err := sandbox.StartPostgres(ctx)
		if err != nil {
			return err
		}
		d.closeLater(server.Close)
		d.postgresURL, about = server.URL(), "Postgres: a private server"
	}
	d.servers = append(d.servers, about)
	if d.Database, err = database.Open(ctx, d.postgresURL); err == nil {
		d.Prefix = d.Database.Name + ":"
		d.cleanups = append(d.cleanups, d.Database.Close)
	}
	return err
}

func (d *demo) startRefresher(ctx context.Context, opts options) (err error) {
	if opts.redis != "" {
		rdb, err := d.openRedis()
		if err != nil {
			return err
		}
		// Now for the keys of a run that was killed, and at the end for this run's.
		clean := func(ctx context.Context) error { return removeKeys(ctx, rdb, d.Prefix) }
		if err := clean(ctx); err != nil {
			return err
		}
		d.cleanups = append(d.cleanups, clean)
	}
	d.Refresher, err = refresher.Start(ctx, refresher.Config{
		Redis: d.redisURL, Postgres: d.postgresURL, Prefix: d.Prefix, Deployment: d.Database.Name, Log: d.logPipe,
	})
	if err == nil {
		d.closeLater(func() error { d.Refresher.Stop(); return nil })
	}
	return err
}

func (d *demo) startShops(ctx context.Context, _ options) error {
	observer, err := metrics.New(d.registry)
	if err != nil {
		return err
	}
	rdb, err := d.openRedis()
	if err != nil {
		return err
	}
	d.ShopCommands = lab.CountCommands(rdb)
	if d.Shop, err = d.openShop(rdb, reader.Config{Observer: observer}); err != nil {
		return err
	}
	if _, cluster := rdb.(*redis.ClusterClient); cluster {
		if d.ShopWithoutLocal, err = d.openShop(rdb, reader.Config{DisableLocal: true}); err != nil {
			return err
		}
	}

	if rdb, err = d.openRedis(); err != nil {
		return err
	}
	pool, err := postgres.Open(ctx, d.postgresURL, asideConnections)
	if err != nil {
		return err
	}
	d.closeLater(func() error { pool.Close(); return nil })
	d.AsideCommands, d.Aside = lab.CountCommands(rdb), aside.New(rdb, pool, d.Prefix+"aside:")
	return nil
}

// openHotSet looks at the hot keys as `refresher hot` does, on a client whose commands are not counted.
func (d *demo) openHotSet(context.Context, options) error {
	rdb, err := d.openRedis()
	if err != nil {
		return err
	}
	process, err := engine.Open(rdb, engine.Config{Prefix: d.Prefix, Logger: d.Log})
	if err != nil {
		return err
	}
	d.closeLater(func() error { process.Close(); return nil })
	d.HotSet = process.Named(shop.ScenarioDataset).HotSet
	return nil
}

// awaitCatalogue waits until the last product can be read. The refresher starts
// by loading them all, and a slow machine needs that time before it gets traffic.
func (d *demo) awaitCatalogue(ctx context.Context, _ options) error {
	for {
		_, err := d.Shop.SKUs.Get(ctx, database.Products)
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (d *demo) openShop(rdb redis.UniversalClient, cfg reader.Config) (*shop.Shop, error) {
	cfg.Prefix, cfg.Logger, cfg.HotKeyRate = d.Prefix, d.Log, lab.HotKeyRate
	client, err := reader.New(rdb, cfg)
	if err != nil {
		return nil, err
	}
	d.closeLater(client.Close)
	return shop.New(client)
}

func (d *demo) openRedis() (redis.UniversalClient, error) {
	rdb, err := config.OpenRedis(d.redisURL)
	if err != nil {
		return nil, fmt.Errorf("--redis: %w", err)
	}
	d.closeLater(rdb.Close)
	return rdb, nil
}
