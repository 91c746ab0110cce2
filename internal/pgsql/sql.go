package pgsql

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// SQL is the queries of a dataset.
type SQL struct {
	Key  cachekey.Shape
	Rows dataset.Rows
	// Query selects the value of one key, whose parts it names as key.NAME.
	Query string
	// Keys, if set, selects every key that Query answers, with one column for each part.
	Keys string
	// Scans, if set, limits how many runs of Keys hold a connection, together with other datasets'.
	Scans *semaphore.Weighted
	// CheckColumns, if set, lets Check refuse a query for the names of its columns.
	CheckColumns func(names []string) error
}

// Bind makes d load from db. It does no I/O.
//
// An error of d.Load is a dataset.KeyErrors beside the other ids' values, or
// matches the context's error, or wraps dataset.ErrUnavailable. Any other may
// be the fault of one id in the batch.
func (s SQL) Bind(db *pgxpool.Pool, d *spec.Dataset) {
	d.Query = s.Query
	if d.Ranking != nil {
		d.BoardSource = func(ranking *spec.Ranking) func(context.Context) (spec.BoardQuery, error) {
			return (&boardSource{db: db, sql: s, ranking: ranking}).prepare
		}
	} else {
		d.Load = s.payloadLoader(db).load
	}
	d.Check = func(ctx context.Context, checked *spec.Dataset) error { return s.Check(ctx, db, checked) }
	d.Origin = func(ctx context.Context) (string, error) { return Origin(ctx, db) }
	if s.Keys != "" {
		d.KeysQuery = s.Keys
		d.Keys = func(ctx context.Context) iter.Seq2[string, error] { return s.IDs(ctx, db) }
		d.Count = func(ctx context.Context) (int64, error) { return s.count(ctx, db) }
	}
}

// Check prepares both queries and tests the role's right to them, without reading
// a row. The error wraps dataset.ErrUnavailable only if Postgres gave no verdict.
func (s SQL) Check(ctx context.Context, db *pgxpool.Pool, d *spec.Dataset) error {
	conn, err := db.Acquire(ctx)
	if err != nil {
		return Classify(ctx, err)
	}
	defer conn.Release()
	err = s.check(ctx, conn.Conn(), sessionOf(db, conn.Conn().PgConn()))
	if err == nil && d.Boards != nil {
		_, err = (&boardSource{sql: s, ranking: d.Boards}).plan(ctx, conn.Conn())
	}
	if err == nil {
		return nil
	}
	if conn.Conn().IsClosed() {
		return Classify(ctx, err)
	}
	const lockNotAvailable, queryCanceled, deadlock = "55P03", "57014", "40P01"
	if slices.Contains([]string{lockNotAvailable, queryCanceled, deadlock}, SQLState(err)) { // A migration holds a table.
		return unavailable(fmt.Errorf("dataset %q: %w", d.Name, err))
	}
	return fmt.Errorf("dataset %q: %w", d.Name, err)
}

func (s SQL) check(ctx context.Context, conn *pgx.Conn, session *session) error {
	p, err := s.plan(ctx, conn)
	if err == nil && s.CheckColumns != nil {
		err = s.CheckColumns(p.columnNames())
	}
	if err == nil {
		err = dryRun(ctx, conn, session, p.text, len(s.Key))
	}
	if err != nil {
		if len(s.Key) > 0 && regexp.MustCompile(`\$[1-9]`).MatchString(s.Query) {
			return fmt.Errorf("query: %w; in place of a parameter such as $1, write key.%s", err, spellings(s.Key[0])[0])
		}
		return fmt.Errorf("query: %w", err)
	}
	if len(s.Key) > 0 {
		if _, err := conn.PgConn().Prepare(ctx, "", subquery(s.Query), nil); err == nil {
			return fmt.Errorf("query: it never uses its key; name it as key.%s", spellings(s.Key[0])[0])
		}
	}
	if s.Keys == "" {
		return nil
	}
	keys, err := s.keysQuery(ctx, conn)
	if err == nil {
		err = dryRun(ctx, conn, session, keys, 0)
	}
	if err != nil {
		return fmt.Errorf("keys: %w", err)
	}
	return nil
}

// dryRun starts a query as a load would, and asks for no row. Postgres checks rights only then.
func dryRun(ctx context.Context, conn *pgx.Conn, session *session, query string, arrays int) error {
	req := request{statement: statement{text: "select * from (" + query + ") as dry_run limit 0"}, arrays: make([][]string, arrays)}
	_, err := exchange(ctx, conn, session, req, func(result) error { return nil })
	return withRemedy(err)
}
