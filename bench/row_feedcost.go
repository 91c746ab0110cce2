package main

import (
	"fmt"
	"slices"
	"time"
)

const statementRate = "statements/s"

func feedCostRows() []row {
	const writesAlone = "writes alone"
	return []row{
		{
			name: "unread", title: "9,000 cached keys that nobody reads, all touched 5 times a second", group: busy, rounds: 3,
			contestants: []contestant{{us, ours, unreadKeys}},
			targets:     []target{atMost(us, postgresCPU, 15)},
		},
		{
			name: "feed-cost", title: "100 transactions/s under three watched datasets, with no key cached", group: busy, rounds: 3,
			contestants: []contestant{{us, ours, feedCost(true)}, {writesAlone, floor, feedCost(false)}},
			targets:     []target{atMost(us, postgresCPU, 3.5).times(writesAlone)},
		},
		{
			name: "feed-idle", title: "The statements that an idle feed of three datasets sends", group: busy, rounds: 1,
			contestants: []contestant{{us, ours, idleFeed}},
			targets:     []target{atMost(us, statementRate, 60)},
		},
	}
}

// commitSteadily repeats a write at a steady rate from one caller, and reports Postgres's work.
func (t *trial) commitSteadily(db database, perSecond float64, write func()) {
	var reached float64
	cores := t.steadyRate(db.cpuSeconds, func(w window) {
		t.pace(1, perSecond, time.Until(w.to), func(*caller) func() {
			return func() {
				write()
				if w.holds(time.Now()) {
					reached += 1 / w.seconds()
				}
			}
		})
	})
	t.report(postgresCPU, 100*cores)
	t.report("commits/s", reached)
}

// unreadKeys caches the timelines of an author's followers, and then likes that author's last post again and again.
func unreadKeys(t *trial) {
	const followers, author = 9_000, 0
	follows := drawFollows()[:followers]
	for _, authors := range follows {
		if !slices.Contains(authors, author) {
			authors[0] = author
		}
	}
	db := t.startDatabase(timelinesSchema(follows))
	everwarmViews(t, db, []anyView{newView[post]("timeline", followers, selectTimeline)})
	t.commitSteadily(db, 5, func() { must(db.Exec(t.ctx, likeLastPost, author)) })
}

const marketSellers, offersOfSeller = 1_000, 100

func marketSchema() string {
	return fmt.Sprintf(`
		create table sellers (id bigint primary key, name text not null, sales bigint not null);
		create table offers (id bigint primary key, seller_id bigint not null, title text not null);
		create table orders (id bigserial primary key, seller_id bigint not null, at timestamptz not null default now());
		insert into sellers select id, 'seller' || id, 10 from generate_series(0, %[1]d - 1) id;
		insert into offers select id, id %% %[1]d, md5(id::text) from generate_series(0, %[1]d * %[2]d - 1) id;
		insert into orders (seller_id) select id from sellers, generate_series(1, sales);
		create index on offers (seller_id);
		create index on orders (seller_id, id)`, marketSellers, offersOfSeller)
}

// marketQueries are all changed by a sale. It reaches each of the seller's offers through a join.
func marketQueries() []query {
	return []query{
		{"seller", marketSellers, "select name, sales from sellers where id = key.id"},
		{"orders", marketSellers, "select id, at from orders where seller_id = key.id order by id desc limit 10"},
		{"offer", marketSellers * offersOfSeller, "select title, name, sales from offers o join sellers s on s.id = o.seller_id where o.id = key.id"},
	}
}

func feedCost(watched bool) func(*trial) {
	return func(t *trial) {
		db, random := t.startDatabase(marketSchema()), seeded(0)
		if watched {
			t.watch(marketQueries()...)
		}
		t.commitSteadily(db, 100, func() {
			seller, tx := random.IntN(marketSellers), must(db.Begin(t.ctx))
			must(tx.Exec(t.ctx, "update sellers set sales = sales + 1 where id = $1", seller))
			must(tx.Exec(t.ctx, "insert into orders (seller_id) values ($1)", seller))
			check(tx.Commit(t.ctx))
		})
	}
}

// idleFeed counts with pg_stat_statements, which by default includes BEGIN, SET and COMMIT.
func idleFeed(t *trial) {
	db := t.startDatabase(marketSchema() + "; create extension pg_stat_statements")
	t.watch(marketQueries()...)
	statements := func() (calls float64) {
		check(db.QueryRow(t.ctx, "select sum(calls) from pg_stat_statements where query not like '%pg_stat_statements%'").Scan(&calls))
		return calls
	}
	t.report(statementRate, t.steadyRate(statements, func(w window) { time.Sleep(time.Until(w.to)) }))
}
