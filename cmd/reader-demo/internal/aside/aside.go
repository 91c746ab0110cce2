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
	Leaderboards *Cache[shop.Rank]
	Champions    *Cache[shop.Rank]
	Feeds        *Cache[shop.Post]

	queries map[string]*atomic.Int64
	rdb     redis.UniversalClient
	db      *pgxpool.Pool
	prefix  string
}

// New returns a shop whose Redis keys start with prefix.
func New(rdb redis.UniversalClient, db *pgxpool.Pool, prefix string) *Shop {
	s := &Shop{queries: map[string]*atomic.Int64{}, rdb: rdb, db: db, prefix: prefix}
	s.SKUs = newCache[shop.SKU](s, "sku", "id")
	s.Leaderboards = newCache[shop.Rank](s, "leaderboard", "game")
	s.Champions = newCache[shop.Rank](s, "champions")
	s.Feeds = newCache[shop.Post](s, "feed", "region", "lang")
	return s
}

// Queries returns how many queries have been sent to Postgres, by dataset.
func (s *Shop) Queries() map[string]int64 {
	counts := map[string]int64{}
	for name, n := range s.queries {
		counts[name] = n.Load()
	}
	return counts
}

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
	s.queries[name] = new(atomic.Int64)
	return &Cache[Row]{shop: s, name: name, query: query}
}

// Entry is a query's result, and when it was loaded.
type Entry[Row any] struct {
	Rows   []Row
	Loaded time.Time
}

// Get returns a key's rows. An empty result is cached like any other.
func (c *Cache[Row]) Get(ctx context.Context, parts ...any) (Entry[Row], error) {
	var entry Entry[Row]
	key := fmt.Sprintf("%s%s:%v", c.shop.prefix, c.name, parts)
	brief, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	cached, miss := c.shop.rdb.Get(brief, key).Bytes()
	if miss == nil {
		err := json.Unmarshal(cached, &entry)
		return entry, err
	}
	entry, err := c.load(ctx, parts)
	if err != nil || !errors.Is(miss, redis.Nil) {
		return entry, err
	}
	if cached, err = json.Marshal(entry); err == nil {
		c.shop.rdb.Set(ctx, key, cached, c.query.TTL) // If it fails, the next read misses too.
	}
	return entry, err
}

func (c *Cache[Row]) load(ctx context.Context, parts []any) (Entry[Row], error) {
	conn, err := c.shop.db.Acquire(ctx)
	if err != nil {
		return Entry[Row]{}, err
	}
	defer conn.Release()
	c.shop.queries[c.name].Add(1)
	result, _ := conn.Query(ctx, c.query.SQL, parts...) // CollectRows returns its error.
	rows, err := pgx.CollectRows(result, pgx.RowToStructByName[Row])
	return Entry[Row]{Rows: rows, Loaded: time.Now()}, err
}
