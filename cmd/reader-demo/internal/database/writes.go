package database

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// These writes are plain SQL, and tell neither cache. None makes a table grow.

// AddPoints gives points in the live game to one of its ten leading players.
// The score has the time of this process, whose clock also measures its age.
func (d *Database) AddPoints(ctx context.Context) error {
	_, err := d.pool.Exec(ctx, "update everwarm_demo.scores set points = points + $1, scored = $2 where game_id = $3 and player = $4 and round = 1",
		10+rand.IntN(140), time.Now(), LiveGame, playerName(17*(1+rand.IntN(10))))
	return err
}

// AddPost adds a post to the feed eu/en, and removes its oldest.
func (d *Database) AddPost(ctx context.Context) error {
	verbs := []string{"bought the", "reviewed the", "is saving up for the", "gave away the"}
	_, err := d.pool.Exec(ctx, `
		with oldest as (
			delete from everwarm_demo.posts
			where id = (select min(id) from everwarm_demo.posts where region = 'eu' and lang = 'en'))
		insert into everwarm_demo.posts (region, lang, player, body)
		select 'eu', 'en', $1, $2 || ' ' || name from everwarm_demo.skus where id = $3`,
		playerName(1+rand.IntN(200)), verbs[rand.IntN(len(verbs))], 1+rand.IntN(Products))
	return err
}

// Bid adds a bid to a lot, and returns how many the lot then has.
func (d *Database) Bid(ctx context.Context, lot int64) (bids int64, err error) {
	err = d.pool.QueryRow(ctx, "update everwarm_demo.lots set bids = bids + 1 where id = $1 returning bids", lot).Scan(&bids)
	return bids, err
}

// ProductsIn returns the ids of a category's products.
func (d *Database) ProductsIn(ctx context.Context, category int) (ids []int64, err error) {
	err = d.pool.QueryRow(ctx, "select array_agg(id order by id) from everwarm_demo.skus where category_id = $1", category).Scan(&ids)
	return ids, err
}

// RenameCategory counts up the number in a category's name, from "Mugs" to "Mugs 2" and on, and returns the new name.
func (d *Database) RenameCategory(ctx context.Context, category int) (name string, err error) {
	err = d.pool.QueryRow(ctx, `
		update everwarm_demo.categories
		set name = split_part(name, ' ', 1) || ' ' || coalesce(nullif(split_part(name, ' ', 2), '')::int + 1, 2)
		where id = $1 returning name`, category).Scan(&name)
	return name, err
}

func playerName(player int) string { return fmt.Sprintf("player-%04d", player) }
