package database

import "time"

// Query is how a dataset's value is loaded, and for how long it is fresh.
type Query struct {
	SQL string // names the key's parts as key.NAME
	TTL time.Duration
}

// Queries returns each dataset's query. Both caches use these.
func Queries() map[string]Query {
	product := Query{
		"select s.id, s.name, c.name as category, s.price, s.stock from everwarm_demo.skus s " +
			"join everwarm_demo.categories c on c.id = s.category_id where s.id = key.id",
		30 * time.Second,
	}
	return map[string]Query{
		"sku":          product,
		"scenario_sku": product,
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
