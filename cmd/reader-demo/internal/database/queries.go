package database

import "time"

// Pinned is the product that the refresher keeps copies of.
const Pinned = 1001

// Query is how a dataset's value is loaded, and for how long it is fresh.
type Query struct {
	SQL string // names the key's parts as key.NAME
	TTL time.Duration
}

// Queries returns each dataset's query. Both caches use these.
func Queries() map[string]Query {
	return map[string]Query{
		"sku": {
			"select id, name, price, stock from everwarm_demo.skus where id = key.id",
			30 * time.Second,
		},
		"leaderboard": {
			"select player, sum(points)::bigint as score from everwarm_demo.scores where game_id = key.game group by 1 order by 2 desc, 1 limit 10",
			5 * time.Second,
		},
		"champions": {
			"select player, sum(points)::bigint as score from everwarm_demo.scores group by 1 order by 2 desc, 1 limit 10",
			3 * time.Second,
		},
		"feed": {
			"select id, player, body, posted from everwarm_demo.posts where region = key.region and lang = key.lang order by id desc limit 10",
			10 * time.Second,
		},
	}
}
