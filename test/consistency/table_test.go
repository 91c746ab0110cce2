package consistency

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The datasets, each on the table of its name.
const (
	announced = "announced" // its writers call Invalidate, Refresh or RefreshAndWait
	watched   = "watched"   // it has a change feed and a Bloom filter
	joined    = "joined"    // as watched, but it is a view, and its versions are one join away from its keys
	untraced  = "untraced"  // it has a change feed, but no link to its keys, so each commit marks it whole
	costly    = "costly"    // it has a change feed and slow loads, and all its rows change all the time
	ranked    = "ranked"    // a watched ranking, whose keys in a history are the members of its boards
)

const (
	// Each write gives a key its next version. Every fourth deletes the row, and the next inserts it.
	cycle = 4
	// busyKeys is how many of each dataset's first keys take half its traffic.
	// Only they can be hot, and the very first is pinned.
	busyKeys = 4
	// loadCost is the least time that a load of the costly dataset takes for each key.
	loadCost = 4 * time.Millisecond
	// boardSize is how many keys are on each board of the ranked dataset, when none is deleted.
	boardSize = 16
)

const schema = `
create table versions (id int primary key, version int not null);
create table announced (like versions including all);
create table watched (like versions including all);
create table costly (like versions including all);
create table untraced (like versions including all);
create table ranked (like versions including all);
create table links (id int primary key, detail bigserial unique);
create table details (detail bigint primary key, version int not null);
create view joined as select id, version from links join details using (detail);
create function bump(name text, key int, cycle int) returns int language plpgsql as $$
declare bumped int;
begin
	update versions set version = version + 1 where id = key returning version into bumped;
	if name = 'joined' then
		-- The detail is deleted, inserted, updated, and replaced by another, in turn.
		if bumped % cycle in (0, 3) then
			delete from details where detail = (select detail from links where id = key);
		end if;
		if bumped % cycle = 3 then
			update links set detail = default where id = key;
		end if;
		insert into details select detail, bumped from links where id = key and bumped % cycle > 0
		on conflict (detail) do update set version = bumped;
	elsif bumped % cycle = 0 then
		execute format('delete from %I where id = $1', name) using key;
	else
		execute format('insert into %I values ($1, $2) on conflict (id) do update set version = $2', name) using key, bumped;
	end if;
	return bumped;
end $$`

type row struct {
	ID, Version uint32
	Shape       uint8 // counts the changes to the query
}

// table is the number of keys in each dataset. They are numbered in this order.
type table struct{ Announced, Watched, Joined, Untraced, Costly, Ranked uint32 }

// part is one dataset's share of a table.
type part struct {
	name  string
	count uint32
}

func (t table) parts() [6]part {
	return [...]part{{announced, t.Announced}, {watched, t.Watched}, {joined, t.Joined}, {untraced, t.Untraced}, {costly, t.Costly}, {ranked, t.Ranked}}
}

func (t table) size() uint32 {
	return t.Announced + t.Watched + t.Joined + t.Untraced + t.Costly + t.Ranked
}

func (t table) dataset(key uint32) string {
	for _, p := range t.parts() {
		if key < p.count {
			return p.name
		}
		key -= p.count
	}
	panic("the key is in no dataset")
}

// datasets returns those that have keys, but for the given ones.
func (t table) datasets(except ...string) (names []string) {
	for _, p := range t.parts() {
		if p.count > 0 && !slices.Contains(except, p.name) {
			names = append(names, p.name)
		}
	}
	return names
}

func (t table) keys(dataset string) (first, count uint32) {
	for _, p := range t.parts() {
		if p.name == dataset {
			return first, p.count
		}
		first += p.count
	}
	panic("no dataset is named " + dataset)
}

// absent reports whether a version of a key is a deletion. The costly rows are never
// deleted, since the commit after that would take their keys out of the cache.
func (t table) absent(key, version uint32) bool {
	return version%cycle == 0 && t.dataset(key) != costly
}

func (t table) busy(key uint32) bool {
	first, _ := t.keys(t.dataset(key))
	return key-first < busyKeys && t.dataset(key) != ranked
}

// holder returns the key that is cached and loaded for a key. That of a member is its board's.
func (t table) holder(key uint32) uint32 {
	if t.dataset(key) == ranked {
		return t.boardOf(key)
	}
	return key
}

// boardOf returns the key of a member's board, which is that of the board's first member.
func (t table) boardOf(member uint32) uint32 {
	first, _ := t.keys(ranked)
	return member - (member-first)%boardSize
}

func (t table) pick(random *rand.Rand, dataset string) uint32 {
	first, count := t.keys(dataset)
	if random.IntN(2) == 0 {
		count = busyKeys
	}
	return first + random.Uint32N(count)
}

func (t table) pickMany(random *rand.Rand, dataset string, n int) []uint32 {
	keys := make([]uint32, n)
	for i := range keys {
		keys[i] = t.pick(random, dataset)
	}
	return keys
}

func (t table) anyMember(random *rand.Rand) uint32 {
	first, count := t.keys(ranked)
	return first + random.Uint32N(count)
}

func pickOne[T any](random *rand.Rand, items []T) T { return items[random.IntN(len(items))] }

// create gives every key a row of version 1.
func (t table) create(ctx context.Context, db *pgxpool.Pool) {
	exec := func(sql string, args ...any) {
		_, err := db.Exec(ctx, sql, args...)
		must(err)
	}
	exec(schema)
	firstBoard, _ := t.keys(ranked)
	exec(fmt.Sprintf("alter table ranked add board int generated always as (id - (id - %d) %% %d) stored", firstBoard, boardSize))
	exec("insert into versions select generate_series(0, $1 - 1), 1", t.size())
	for _, name := range t.datasets() {
		first, count := t.keys(name)
		insert := "insert into " + name + " select *"
		if name == joined {
			insert = "insert into links select id"
		}
		exec(insert+" from versions where id >= $1 and id < $2", first, first+count)
	}
	exec("insert into details select detail, 1 from links")
	exec("analyze")
}

// commit is a transaction that has given some keys their next versions.
type commit struct {
	xid    int64
	events []event // one for each key
}

// record adds the commit to a history, with a span from just before it until now.
func (c commit) record(j *journal, k kind) {
	end := now()
	for i := range c.events {
		c.events[i].kind, c.events[i].end = k, end
	}
	j.record(c.events...)
}

// write commits a key's next version.
func (t table) write(ctx context.Context, db *pgxpool.Pool, j *journal, key uint32) (commit, error) {
	return writeRows(ctx, db, j, "select $2::int, bump($1, $2, $3)", t.dataset(key), key, cycle)
}

// writeRows commits a statement that returns keys and their new versions.
func writeRows(ctx context.Context, db *pgxpool.Pool, j *journal, statement string, args ...any) (c commit, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if err := tx.QueryRow(ctx, "select pg_current_xact_id()::text::bigint").Scan(&c.xid); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, statement, args...)
		var e event
		_, err := pgx.ForEachRow(rows, []any{&e.key, &e.version}, func() error {
			e.start = now()
			c.events = append(c.events, e)
			return nil
		})
		c.record(j, written)
		return err
	})
	if err == nil {
		c.record(j, committed)
	}
	return c, err
}

// truth returns each key's version in Postgres, or 0 if it has no row.
func (t table) truth(ctx context.Context, db *pgxpool.Pool) ([]uint32, error) {
	const read = "select id, version from "
	rows, _ := db.Query(ctx, read+strings.Join(t.datasets(), " union all "+read))
	versions := make([]uint32, t.size())
	var r row
	_, err := pgx.ForEachRow(rows, []any{&r.ID, &r.Version}, func() error {
		versions[r.ID] = r.Version
		return nil
	})
	return versions, err
}
