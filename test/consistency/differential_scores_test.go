package consistency

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// There are so many players, and about so many scores. Each score has a slot, from which its three kinds of member follow.
const slots = 900

const scoresSchema = `
create function spell(n int) returns text language sql immutable as $$
	select (array['', 'a', 'B', 'a ', 'é', '-:/%', '😀'])[n % 7 + 1] || n / 7 $$;
create table players (id int primary key, name text not null);
create table scores (
	slot int primary key, game int not null, player int not null, version bigserial,
	number bigint generated always as (
		case slot when 0 then -9223372036854775808 when 1 then 9223372036854775807 else (slot - 300)::bigint * (slot - 300) * (slot - 300) end) stored,
	tag text generated always as (spell(slot)) stored,
	token uuid generated always as (md5(slot::text)::uuid) stored,
	small smallint, big bigint, exact numeric, narrow real, wide float8, moment timestamptz, clock timestamp, day date, span interval);
create index on players (name);
create index on scores (player); create index on scores (number); create index on scores (tag); create index on scores (token)`

// orderColumn is a column of scores, and the values that are hard to put in order.
type orderColumn struct {
	name  string
	hard  []string
	plain string // a format that makes an everyday value of an integer
}

// orderColumns leaves out the values that a version of Postgres lacks.
func orderColumns(version int) []orderColumn {
	list := func(values string) []string { return strings.Split(values, ", ") }
	since := func(first int, values string) string {
		if version < first {
			return ""
		}
		return ", " + values
	}
	long := strings.Repeat("1234567890", 6)
	floats := "NaN, -NaN, Infinity, -Infinity, 0, -0, 1, -1, 0.1, "
	times := "infinity, -infinity, 4713-01-01 BC, 294276-12-31, 1970-01-01, 1999-12-31 23:59:59.999999, 2000-01-01, 2000-01-01 00:00:00.000001"
	return []orderColumn{
		{"small", list("-32768, -256, -1, 0, 1, 255, 256, 32767"), "%d"},
		{"big", list("-9223372036854775808, -9223372036854775807, -9007199254740993, -9007199254740992, -1, 0, " +
			"9007199254740992, 9007199254740993, 9223372036854775806, 9223372036854775807"), "%d"},
		{"exact", list(fmt.Sprintf("NaN, 0, -0.00, 1, 1.000, 1.0001, -1, -1.0001, 9999, 10000, 0.0001, 0.00009999, 1e-300, -1e-300, 1e300, -1e300, "+
			"%[1]s, %[1]s.%[1]s1, %[1]s.%[1]s2, -%[1]s, -%[1]s.%[1]s1", long) + since(14, "Infinity, -Infinity")), "%d.25"},
		{"narrow", list(floats + "1e-45, -1e-45, 3.4028235e38, 16777216, 16777217"), "%d.5"},
		{"wide", list(floats + "0.10000000000000002, 5e-324, -5e-324, 1.7976931348623157e308, -1.7976931348623157e308"), "%de-3"},
		{"moment", list(times + ", 2000-01-01 00:00+00, 2000-01-01 02:00+02"), "2%03d-06-01 12:00+00"},
		{"clock", list(times), "2%03d-06-01 12:00"},
		{"day", list("infinity, -infinity, 4713-01-01 BC, 5874897-12-31, 1999-12-31, 2000-01-01, 2000-01-02"), "2%03d-06-01"},
		{"span", list("1 mon, 30 days, 720 hours, 1 year, 360 days, 365 days, 0, 1 mon -30 days, 1 day -1 microsecond, 1 microsecond, " +
			"-1 microsecond, -1 mon, -29 days -24 hours, 178000000 years, -178000000 years" + since(17, "infinity, -infinity")), "%d hours"},
	}
}

// scorer writes the random statements of one connection.
type scorer struct {
	random  *rand.Rand
	columns []orderColumn
}

// value is often NULL or hard, so there are many ties.
func (s scorer) value(c orderColumn) string {
	switch n := s.random.IntN(10); {
	case n == 0:
		return "null"
	case n < 3:
		return "'" + fmt.Sprintf(c.plain, s.random.IntN(1000)) + "'"
	}
	return "'" + pickOne(s.random, c.hard) + "'"
}

func (s scorer) game() uint32 {
	if s.random.IntN(10) == 0 {
		return smallGame
	}
	return largeGame
}

// put adds or replaces the scores of some slots.
func (s scorer) put(game func() uint32, first, count int) string {
	names := []string{"game", "player"}
	for _, c := range s.columns {
		names = append(names, c.name)
	}
	rows := make([]string, count)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, %d, %d", first+i, game(), s.random.IntN(slots))
		for _, c := range s.columns {
			rows[i] += ", " + s.value(c)
		}
		rows[i] += ")"
	}
	return fmt.Sprintf("insert into scores (slot, %[1]s) values %[2]s on conflict (slot) do update set (version, %[1]s) = (excluded.version, excluded.%[3]s)",
		strings.Join(names, ", "), strings.Join(rows, ", "), strings.Join(names, ", excluded."))
}

func (s scorer) statement() string {
	some, other, c := s.random.IntN(slots), s.random.IntN(slots), pickOne(s.random, s.columns)
	update := func(format string, args ...any) string {
		return "update scores set version = default, " + fmt.Sprintf(format, args...)
	}
	return pickOne(s.random, []string{
		s.put(s.game, some, 2),
		s.put(s.game, some+50, 1),
		update("%s = %s where slot in (%d, %d)", c.name, s.value(c), some, other),
		update("game = %d - game where slot = %d and game < %d", largeGame+smallGame, some, tinyGame),
		update("player = %d where slot = %d", other, some),
		fmt.Sprintf("delete from scores where slot = %d", some),
		fmt.Sprintf("insert into players values (%d, spell(%d)) on conflict (id) do update set name = excluded.name", some, slots+other),
		fmt.Sprintf("delete from players where id = %d", some),
		s.put(func() uint32 { return tinyGame }, 2*slots+some%3, 1),
		fmt.Sprintf("delete from scores where game = %d", tinyGame),
	})
}

// transact runs a few statements, and rolls back one time in five. So does a deadlock with another scorer.
func (s scorer) transact(ctx context.Context, db *pgxpool.Pool) error {
	statements := []string{"set local deadlock_timeout = '20ms'"}
	for range 1 + s.random.IntN(4) {
		statements = append(statements, s.statement())
	}
	if s.random.IntN(5) == 0 {
		statements = append(statements, "rollback and chain")
	}
	err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		for _, statement := range statements {
			if _, err := tx.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "40P01" {
		return nil
	}
	return err
}

// scorers write at the same time.
type scorers [3]scorer

// createScores fills the tables, and returns their writers.
func createScores(ctx context.Context, db *pgxpool.Pool, seed uint64) (all scorers) {
	var version int
	must(db.QueryRow(ctx, "select current_setting('server_version_num')::int / 10000").Scan(&version))
	for i := range all {
		all[i] = scorer{rand.New(rand.NewPCG(seed, uint64(i))), orderColumns(version)}
	}
	players := fmt.Sprintf("insert into players select n, spell(n) from generate_series(0, %d) n", slots-1)
	_, err := db.Exec(ctx, strings.Join([]string{scoresSchema, players, all[0].put(all[0].game, 0, slots), "analyze"}, ";"))
	must(err)
	return all
}

// during has each scorer run some transactions while do runs. It returns when all have ended.
func (all scorers) during(ctx context.Context, db *pgxpool.Pool, do func()) {
	var writing sync.WaitGroup
	defer writing.Wait()
	for _, s := range all {
		writing.Go(func() {
			for range 8 {
				must(s.transact(ctx, db))
			}
		})
	}
	do()
}

// bulkWrite changes more rows than the feed follows one by one. Most are of a game that nobody reads.
const bulkWrite = `
	insert into scores (slot, game, player) select n, 9, 0 from generate_series(10000, 20000) n;
	delete from scores where game = 9;
	update scores set version = default, big = big / 2 where slot % 5 = 0`
