package main

import (
	"fmt"
	"math"
)

const auctionLots, auctionBidders, auctionCategories = 10_000, 5_000, 100

// auctionsSchema takes the numbers of lots, bidders and categories.
const auctionsSchema = `
	create table bidders (id bigint primary key, name text not null);
	create table lots (
		id bigint primary key, category_id bigint not null, title text not null, ends_in bigint not null, price bigint not null, bids bigint not null);
	create table bids (id bigserial primary key, lot_id bigint not null, bidder_id bigint not null, amount bigint not null);

	insert into bidders select id, 'bidder' || id from generate_series(0, %[2]d - 1) id;
	insert into lots select id, floor(random() * %[3]d), 'A lot of ' || md5(id::text), random() * 86400, 105, 5 from generate_series(0, %[1]d - 1) id;
	insert into bids (lot_id, bidder_id, amount) select id, floor(random() * %[2]d), 100 + n from generate_series(1, 5) n, lots;

	create index on lots (category_id, ends_in);
	create index on bids (lot_id, id);
	create index on bids (bidder_id)`

const (
	selectLot     = `select id, title, price, bids from lots where id = key.id`
	selectEnding  = `select id, title, price, bids from lots where category_id = key.id order by ends_in limit 12`
	selectHistory = `
		select b.amount, u.name as bidder from bids b join bidders u on u.id = b.bidder_id where b.lot_id = key.id order by b.id desc limit 5`
	insertBid = `
		with lot as (update lots set price = price + 1, bids = bids + 1 where id = $1 returning price, bids),
		bid as (insert into bids (lot_id, bidder_id, amount) select $1, $2, price from lot)
		select price, bids from lot`
)

type auctionLot struct {
	ID, Price, Bids int64
	Title           string
}

type auctionBid struct {
	Amount int64
	Bidder string
}

// auctionsSite is a hard case for a cache: a tenth of its traffic is writes, they go to the
// pages that are read most, and each query takes only a few lookups in an index.
func auctionsSite() site {
	lot := newView[auctionLot]("lot", auctionLots, selectLot)
	history := newView[auctionBid]("history", auctionLots, selectHistory)
	ending := newView[auctionLot]("ending", auctionCategories, selectEnding)
	popular := newLottery(auctionLots, func(id int) float64 { return math.Pow(float64(id+1), -0.8) })
	bids, prices := make(tally, auctionLots), make(tally, auctionLots)

	return site{
		schema: fmt.Sprintf(auctionsSchema, auctionLots, auctionBidders, auctionCategories),
		views:  []anyView{lot, history, ending},
		pages: []request{
			{70, func(v *visitor) {
				id := popular.draw(v.random)
				v.saw(bids, id, lot.read(v, id)[0].Bids)
				v.saw(prices, id, history.read(v, id)[0].Amount)
			}},
			{20, func(v *visitor) {
				for _, l := range ending.read(v, v.pick(auctionCategories)) {
					v.saw(bids, l.ID, l.Bids)
				}
			}},
		},
		writes: []request{{10, func(v *visitor) {
			id := popular.draw(v.random)
			row := v.commit(insertBid, id, v.pick(auctionBidders))
			v.raised(prices, id, row[0])
			v.raised(bids, id, row[1])
		}}},
	}
}
