package consistency

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The datasets, each on the table of its name.
const (
	announced = "announced" // its writers call Invalidate, Refresh or RefreshAndWait
	watched   = "watched"   // it has a change feed and a Bloom filter
	joined    = "joined"    // as watched, but it is a view, and its versions are one join away from its keys
)

const (
	// Each write gives a key its next version. Every fourth deletes the row, and the next inserts it.
	cycle = 4
	// busyKeys is how many of each dataset's first keys take half its traffic.
	// Only they can be hot, and the very first is pinned.
	busyKeys = 4
)

func absent(version uint32) bool { return version%cycle == 0 }

const schema = `
create table versions (id int primary key, version int not null);
create table announced (like versions including all);
create table watched (like versions including all);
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
type table struct{ Announced, Watched, Joined uint32 }

func (t table) size() uint32 { return t.Announced + t.Watched + t.Joined }

func (t table) dataset(key uint32) string {
	switch {
	case key < t.Announced:
		return announced
	case key < t.Announced+t.Watched:
		return watched
	}
	return joined
}

// datasets returns those that have keys.
func (t table) datasets() []string {
	return slices.DeleteFunc([]string{announced, watched, joined}, func(name string) bool {
		_, count := t.keys(name)
		return count == 0
	})
}

// followed returns the datasets that have keys and a change feed.
func (t table) followed() []string {
	return slices.DeleteFunc(t.datasets(), func(name string) bool { return name == announced })
}

func (t table) keys(dataset string) (first, count uint32) {
	switch dataset {
	case announced:
		return 0, t.Announced
	case watched:
		return t.Announced, t.Watched
	}
	return t.Announced + t.Watched, t.Joined
}

func (t table) busy(key uint32) bool {
	first, _ := t.keys(t.dataset(key))
	return key-first < busyKeys
}

func (t table) pick(random *rand.Rand, dataset string) uint32 {
	first, count := t.keys(dataset)
	if random.IntN(2) == 0 {
		count = busyKeys
	}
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
	exec("insert into versions select generate_series(0, $1 - 1), 1", t.size())
	exec("insert into announced select * from versions where id < $1", t.Announced)
	exec("insert into watched select * from versions where id >= $1 and id < $2", t.Announced, t.Announced+t.Watched)
	exec("insert into links select id from versions where id >= $1", t.Announced+t.Watched)
	exec("insert into details select detail, 1 from links")
	exec("analyze")
}

// write commits a key's next version. It returns the event that it recorded
// just before the commit, and the transaction's id.
func (t table) write(ctx context.Context, db *pgxpool.Pool, j *journal, key uint32) (e event, xid int64, err error) {
	e = event{kind: written, key: key}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if err := tx.QueryRow(ctx, "select bump($1, $2, $3)", t.dataset(key), key, cycle).Scan(&e.version); err != nil {
			return err
		}
		err := tx.QueryRow(ctx, "select pg_current_xact_id()::text::bigint").Scan(&xid)
		e.start = now()
		e.end = e.start
		j.record(e)
		return err
	})
	return e, xid, err
}

// truth returns each key's version in Postgres, or 0 if it has no row.
func (t table) truth(ctx context.Context, db *pgxpool.Pool) ([]uint32, error) {
	rows, _ := db.Query(ctx, "table announced union all table watched union all table joined")
	versions := make([]uint32, t.size())
	var r row
	_, err := pgx.ForEachRow(rows, []any{&r.ID, &r.Version}, func() error {
		versions[r.ID] = r.Version
		return nil
	})
	return versions, err
}
