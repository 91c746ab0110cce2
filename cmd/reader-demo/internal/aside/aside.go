// Package aside is the baseline, plain cache-aside: GET, and on a miss run the
// query and SET EX. When Redis does not answer, it goes to Postgres.
package aside

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
)

// redisTimeout is how long a read waits for Redis before it asks Postgres.
const redisTimeout = 250 * time.Millisecond

// Shop has the datasets of shop.Shop.
type Shop struct {
	SKUs         *Cache[shop.SKU]
	ScenarioSKUs *Cache[shop.SKU]
	Leaderboards *Cache[shop.Standing]
	Champions    *Cache[shop.Champion]
	Feeds        *Cache[shop.Post]
	Lots         *Cache[shop.Lot]

	queries atomic.Int64
	rdb     redis.UniversalClient
	db      *pgxpool.Pool
	prefix  string
}

// New returns a shop whose Redis keys start with prefix.
func New(rdb redis.UniversalClient, db *pgxpool.Pool, prefix string) *Shop {
	s := &Shop{rdb: rdb, db: db, prefix: prefix}
	s.SKUs = newCache[shop.SKU](s, "sku", "id")
	s.ScenarioSKUs = newCache[shop.SKU](s, shop.ScenarioDataset, "id")
	s.Leaderboards = newCache[shop.Standing](s, "leaderboard", "game")
	s.Champions = newCache[shop.Champion](s, "champions")
	s.Feeds = newCache[shop.Post](s, "feed", "region", "lang")
	s.Lots = newCache[shop.Lot](s, "lot", "id")
	return s
}

// Queries returns how many queries have been sent to Postgres.
func (s *Shop) Queries() int64 { return s.queries.Load() }

// Cache caches the rows of one query.
type Cache[Row any] struct {
	shop  *Shop
	name  string
	query database.Query
}

func newCache[Row any](s *Shop, name string, parts ...string) *Cache[Row] {
	query := database.Queries()[name]
	for i, part := range parts {
		query.SQL = strings.ReplaceAll(query.SQL, "key."+part, fmt.Sprint("$", i+1))
	}
	if query.Order != "" {
		// Cache-aside keeps only the first page of a ranking.
		query.SQL += fmt.Sprintf(" order by %s, player limit %d", query.Order, shop.PageSize)
	}
	return &Cache[Row]{shop: s, name: name, query: query}
}

// Entry is a query's result.
type Entry[Row any] struct {
	Rows []Row
	// Queried says that this read sent a query to Postgres. It is set even if the read failed.
	Queried bool `json:"-"`
}

// Key returns the Redis key for a key's parts.
func (c *Cache[Row]) Key(parts ...any) string {
	return fmt.Sprintf("%s%s:%v", c.shop.prefix, c.name, parts)
}

// Get returns a key's rows. An empty result is cached like any other.
func (c *Cache[Row]) Get(ctx context.Context, parts ...any) (Entry[Row], error) {
	redisCtx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	switch cached, err := c.shop.rdb.Get(redisCtx, c.Key(parts...)).Bytes(); {
	case err == nil:
		var entry Entry[Row]
		err := json.Unmarshal(cached, &entry)
		return entry, err
	case errors.Is(err, redis.Nil):
		return c.Reload(ctx, parts...)
	}
	return c.load(ctx, parts)
}

// Reload runs a key's query, and caches the result.
func (c *Cache[Row]) Reload(ctx context.Context, parts ...any) (Entry[Row], error) {
	entry, err := c.load(ctx, parts)
	if err != nil {
		return entry, err
	}
	cached, err := json.Marshal(entry)
	if err == nil {
		c.shop.rdb.Set(ctx, c.Key(parts...), cached, c.query.TTL) // If it fails, the next read misses too.
	}
	return entry, err
}

func (c *Cache[Row]) load(ctx context.Context, parts []any) (Entry[Row], error) {
	conn, err := c.shop.db.Acquire(ctx)
	if err != nil {
		return Entry[Row]{}, err
	}
	defer conn.Release()
	c.shop.queries.Add(1)
	result, _ := conn.Query(ctx, c.query.SQL, parts...) // CollectRows returns its error.
	rows, err := pgx.CollectRows(result, pgx.RowToStructByName[Row])
	return Entry[Row]{Rows: rows, Queried: true}, err
}
