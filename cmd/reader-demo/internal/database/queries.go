package database

import "time"

// LotLag is how far behind the bids a lot may be. It is cache-aside's TTL, and everwarm's max_lag.
const LotLag = time.Second

// Query is how a dataset's value is loaded, and for how long it is fresh.
type Query struct {
	SQL string // names the key's parts as key.NAME
	TTL time.Duration
	// Order is set for a ranking, whose SQL returns every player in no order.
	Order string
}

// Queries returns each dataset's query. Both caches use these.
func Queries() map[string]Query {
	product := Query{
		SQL: "select s.id, s.name, c.name as category, s.price, s.stock from everwarm_demo.skus s " +
			"join everwarm_demo.categories c on c.id = s.category_id where s.id = key.id",
		TTL: 30 * time.Second,
	}
	return map[string]Query{
		"sku":          product,
		"scenario_sku": product,
		"leaderboard": {
			SQL:   "select player, sum(points)::bigint as score, max(scored) as reached from everwarm_demo.scores where game_id = key.game group by player",
			TTL:   5 * time.Second,
			Order: "score desc, reached",
		},
		"champions": {
			SQL: "select player, sum(points)::bigint as score from everwarm_demo.scores group by 1 order by 2 desc, 1 limit 10",
			TTL: 3 * time.Second,
		},
		"feed": {
			SQL: "select id, player, body, posted from everwarm_demo.posts where region = key.region and lang = key.lang order by id desc limit 10",
			TTL: 10 * time.Second,
		},
		"lot": {SQL: "select bids from everwarm_demo.lots where id = key.id", TTL: LotLag},
	}
}
