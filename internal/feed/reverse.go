package feed

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/everwarm/everwarm/internal/feed/lineage"
	"github.com/everwarm/everwarm/internal/report"
)

const (
	// quickTimeout is the longest that a reverse query may hold the gate for quick statements.
	quickTimeout = 40 * time.Millisecond
	// reverseShare is the share of a connection's time that one dataset's reverse queries may take.
	reverseShare = 0.1
)

// printAsLoader makes a transaction print values as the SQL loader does.
const printAsLoader = `select pg_catalog.set_config('datestyle', 'ISO, MDY', true), pg_catalog.set_config('intervalstyle', 'iso_8601', true),
	pg_catalog.set_config('extra_float_digits', '1', true), pg_catalog.set_config('bytea_output', 'hex', true)`

var errOverBudget = errors.New("it takes over a tenth of a connection's time, so an index may be missing")

// reverser runs one dataset's reverse queries, which lead from changed rows to keys.
type reverser struct {
	feed     *Feed
	gates    gates
	patience time.Duration
	budget   budget
	wasSlow  map[string]bool // by SQL, whether the last run took over quickTimeout
}

func newReverser(f *follower) reverser {
	return reverser{f.consumer.feed, f.consumer.gates, f.patience, newBudget(reverseShare, f.patience), map[string]bool{}}
}

// joinsOf returns how many joins a route has, or more. Each joined table has an alias that starts with t.
func joinsOf(route lineage.Route) int { return strings.Count(route.SQL, " as t") }

// run returns the rows of a route's query. It shares them with any equal query for the same poll.
func (r *reverser) run(ctx context.Context, b batch, route lineage.Route, changed [][]string) ([][]string, error) {
	if r.budget.debt() > 0 {
		return nil, errOverBudget
	}
	type query = func() ([][]string, error)
	own := sync.OnceValues(func() ([][]string, error) { return r.runInTurn(ctx, b.deadline, route, changed) })
	first, _ := b.paged.reversed.LoadOrStore(fmt.Sprintf("%s %q", route.SQL, changed), own)
	found, err := first.(query)()
	if errors.Is(err, errLate) { // That may have been another dataset's deadline.
		return own()
	}
	return found, err
}

// runInTurn runs a query as a quick one, unless it was slow last time or turns out to be now.
func (r *reverser) runInTurn(ctx context.Context, deadline time.Time, route lineage.Route, changed [][]string) (found [][]string, err error) {
	attempt := func(timeout time.Duration) error {
		var took time.Duration
		found, took, err = r.feed.reverse(ctx, route, changed, timeout)
		r.budget.spend(took)
		r.wasSlow[route.SQL] = took >= quickTimeout
		return err
	}
	if !r.wasSlow[route.SQL] {
		err = r.gates.quick.do(ctx, func() error { return attempt(quickTimeout) })
		if reasonFor(err) != report.Slow {
			return found, err
		}
	}
	if err := r.gates.slow.enterBy(ctx, deadline); err != nil {
		return nil, err
	}
	defer r.gates.slow.leave()
	err = attempt(r.patience)
	return found, err
}

// reverse runs a route's query, and stops once it has more rows than maxKeys. It also returns
// how long that took, which is measured by Postgres if it succeeds, so that distance does not count.
func (f *Feed) reverse(ctx context.Context, route lineage.Route, changed [][]string, timeout time.Duration) (found [][]string, took time.Duration, err error) {
	arrays := make([]any, len(route.Columns))
	for i := range arrays {
		column := make([]string, len(changed))
		for j, row := range changed {
			column[j] = row[i]
		}
		arrays[i] = column
	}
	// Other datasets wait their turn, so a lock is given up almost at once.
	// With row_security off, a policy fails the query and so cannot hide a key.
	settings := fmt.Sprintf(`%s, pg_catalog.set_config('timezone', 'UTC', true), pg_catalog.set_config('row_security', 'off', true),
		pg_catalog.set_config('lock_timeout', '10ms', true), pg_catalog.set_config('statement_timeout', '%d', true)`, anySettings, timeout.Milliseconds())
	query, seen := fmt.Sprintf("%s limit %d", sizedSQL(route, len(changed)), maxKeys+1), map[string]bool{}
	collect := func(rows pgx.Rows) error {
		for rows.Next() {
			parts := make([]string, len(route.Parts))
			for i, text := range rows.RawValues() {
				parts[i] = string(text)
			}
			if joined := strings.Join(parts, "\x00"); !seen[joined] {
				seen[joined], found = true, append(found, parts)
			}
		}
		return rows.Err()
	}
	began := time.Now()
	err = f.transact(ctx, settings, func(b *pgx.Batch) {
		if route.Prints { // A loader that a user wrote in Go prints values as its session does.
			b.Queue(query, arrays...).Query(collect)
		}
		b.Queue(printAsLoader)
		b.Queue(query, arrays...).Query(collect)
		b.Queue("select pg_catalog.clock_timestamp() operator(pg_catalog.-) pg_catalog.now()").QueryRow(func(row pgx.Row) error { return row.Scan(&took) })
	})
	if err != nil {
		took = time.Since(began)
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return nil, took, refusal // Users read this, and pgx's own words would not help them.
	}
	return found, took, err
}

// sizedSQL returns a route's query for so many changed rows. Postgres assumes that an array has ten
// elements, and so would plan the query anew for each run with fewer. Those are spelled out instead.
func sizedSQL(route lineage.Route, rows int) string {
	const assumed = 10
	if rows == 0 || rows >= assumed {
		return route.SQL
	}
	sql := route.SQL
	for i := range route.Columns {
		array, elements := lineage.Parameter(i), make([]string, rows)
		for j := range elements {
			elements[j] = fmt.Sprintf("(%s)[%d]", array, j+1)
		}
		sql = strings.Replace(sql, "unnest("+array+")", "unnest(array["+strings.Join(elements, ", ")+"])", 1)
	}
	return sql
}
