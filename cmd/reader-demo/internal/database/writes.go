package database

import (
	"context"
	"fmt"
	"math/rand/v2"
)

// These writes are plain SQL, and tell neither cache. None makes a table grow.

// Play gives points in the live game to one of its 12 keenest players.
func (d *Database) Play(ctx context.Context) error {
	_, err := d.pool.Exec(ctx, "update everwarm_demo.scores set points = points + $1 where game_id = $2 and player = $3 and round = 1",
		10+rand.IntN(140), LiveGame, handle(1+rand.IntN(12)*17))
	return err
}

// Post adds a post to the feed eu/en, and removes its oldest.
func (d *Database) Post(ctx context.Context) error {
	verbs := []string{"bought the", "reviewed the", "is saving up for the", "gave away the"}
	_, err := d.pool.Exec(ctx, `
		with oldest as (
			delete from everwarm_demo.posts
			where id = (select min(id) from everwarm_demo.posts where region = 'eu' and lang = 'en'))
		insert into everwarm_demo.posts (region, lang, player, body)
		select 'eu', 'en', $1, $2 || ' ' || name from everwarm_demo.skus where id = $3`,
		handle(1+rand.IntN(200)), verbs[rand.IntN(len(verbs))], 1+rand.IntN(Products))
	return err
}

// RaisePrice adds 1 to a product's price, and returns the new one.
func (d *Database) RaisePrice(ctx context.Context, id int64) (price string, err error) {
	err = d.pool.QueryRow(ctx, "update everwarm_demo.skus set price = price + 1 where id = $1 returning price::text", id).Scan(&price)
	return price, err
}

func handle(player int) string { return fmt.Sprintf("player-%04d", player) }
