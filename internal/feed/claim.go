package feed

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
)

// repair is what a fleet must do to its cache of a dataset because it may have missed changes.
type repair string

const (
	noRepair repair = ""
	// repairStale follows a gap in what the triggers saw.
	repairStale repair = "stale"
	// repairInvalidate follows a time when another fleet drained the dataset's changes.
	repairInvalidate repair = "invalidate"
)

// claim is a dataset's row in the table datasets.
type claim struct {
	repair  repair
	filter  string  // empty while no filter may be trusted
	dropped int64   // as in page
	doubted []int64 // transactions that may commit changes which the outbox lacks
	made    time.Time
}

// missesChanges reports whether something may have been committed by the time of a page, and not be in the outbox.
func (c claim) missesChanges(p page) bool {
	return p.dropped != c.dropped || slices.ContainsFunc(c.doubted, p.hasEnded)
}

// fleetNumber returns the nine digits by which the sequence pulse names an owner.
func fleetNumber(owner string) int { return int(crc32.ChecksumIEEE([]byte(owner)) % 1e9) }

// holding runs a transaction in which owner holds the feed. It fails with ErrClaimed if another has done so within ten seconds.
func (f *Feed) holding(ctx context.Context, owner string, queue func(*pgx.Batch)) error {
	err := f.transact(ctx, ownSettings, func(b *pgx.Batch) {
		b.Queue("select "+f.schema+".hold($1::int)", fleetNumber(owner))
		queue(b)
	})
	if inUse := "55006"; pgsql.SQLState(err) == inUse {
		return ErrClaimed
	}
	return pgsql.Classify(ctx, err)
}

// claim records that owner drains a dataset's changes. It fails with ErrClaimed if another owner holds the feed.
//
// claim.sql says what a gap is. The repair that one calls for stays recorded until
// repaired is called, so it outlasts any failure. A gap gives the filter a new name.
func (f *Feed) claim(ctx context.Context, owner, name, stamp string) (c claim, err error) {
	err = f.holding(ctx, owner, func(b *pgx.Batch) {
		b.Queue(fmt.Sprintf("insert into %[1]s.datasets (name) select $1::text except select name from %[1]s.datasets", f.schema), name)
		b.Queue(strings.ReplaceAll(sqlFile("claim"), "{schema}", f.schema), name, owner, stamp).QueryRow(func(row pgx.Row) error {
			return row.Scan(&c.repair, &c.filter, &c.dropped, &c.doubted, &c.made)
		})
	})
	return c, err
}

// renew keeps the feed held, and must be repeated about once a second. It returns the filter's name for each
// of these stamps, and leaves out the claims that have been replaced or need a repair. After distrustFilter,
// it gives a filter a new name at most once a minute. Otherwise it writes no row, so a vacuum that is held back does no harm.
func (f *Feed) renew(ctx context.Context, owner string, stamps []string) (map[string]string, error) {
	const claimed = "stamp = any ($1::text[]) and repair is null"
	filters := map[string]string{}
	err := f.holding(ctx, owner, func(b *pgx.Batch) {
		b.Queue(fmt.Sprintf(`
			with named as (
				update %[1]s.datasets set filter = gen_random_uuid(), filter_renewed = now()
				where %[2]s and filter is null and coalesce(filter_renewed < now() - interval '1 minute', true) returning name, filter)
			select stamp, coalesce(named.filter::text, d.filter::text, '') from %[1]s.datasets as d left join named using (name)
			where %[2]s`, f.schema, claimed), stamps).Query(func(rows pgx.Rows) error {
			var stamp, filter string
			_, err := pgx.ForEachRow(rows, []any{&stamp, &filter}, func() error {
				filters[stamp] = filter
				return nil
			})
			return err
		})
	})
	if errors.Is(err, ErrClaimed) {
		return nil, nil
	}
	return filters, err
}

// repaired records that the repair of a claim with this stamp is done, unless a later claim may have called for another.
func (f *Feed) repaired(ctx context.Context, stamp string, c claim) error {
	return f.exec(ctx, "update "+f.schema+".datasets set repair = null where stamp = $1::text and claimed = $2::timestamptz", stamp, c.made)
}

// distrustFilter records that the filter of the dataset with this stamp may lack a key.
func (f *Feed) distrustFilter(ctx context.Context, stamp string) error {
	return f.exec(ctx, "update "+f.schema+".datasets set filter = null where stamp = $1::text and filter is not null", stamp)
}

// CheckClaim fails with ErrClaimed if an owner other than this one holds the feed. Check must have passed for d.
func (f *Feed) CheckClaim(ctx context.Context, d *spec.Dataset, owner string) error {
	var taken bool
	err := f.queryRow(ctx, []any{&taken}, "select coalesce("+f.schema+".holder() <> $1::int, false)", fleetNumber(owner))
	if taken {
		return fmt.Errorf("dataset %q: %w", d.Name, ErrClaimed)
	}
	return feedError(ctx, d.Name, err)
}
