package feed

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
)

// claimLapsed is the SQL for the time before which a claim no longer holds.
const claimLapsed = "now() - interval '10 seconds'"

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
	repair repair
	filter string // empty while no filter may be trusted
}

// claim records that owner drains a dataset's changes. It fails with ErrClaimed if another owner does.
//
// A stamp that differs from the recorded one is a gap. The repair that it calls for stays
// recorded until repaired is called, so it outlasts any failure. A gap gives the filter a new name.
func (f *Feed) claim(ctx context.Context, owner, name, stamp string) (c claim, err error) {
	const gap = "d.stamp is distinct from excluded.stamp"
	err = f.queryRow(ctx, []any{&c.repair, &c.filter}, fmt.Sprintf(`
		insert into %[1]s.datasets as d (name, owner, claimed, stamp, repair, filter)
		values ($1::text, $2::text, now(), $3::text, 'stale', gen_random_uuid())
		on conflict (name) do update set owner = excluded.owner, claimed = now(), stamp = excluded.stamp,
			repair = case when d.owner <> excluded.owner then 'invalidate' when %[3]s then coalesce(d.repair, 'stale') else d.repair end,
			filter = case when %[3]s then excluded.filter else d.filter end
		where d.owner is null or d.owner = excluded.owner or d.claimed < %[2]s
		returning coalesce(repair, ''), coalesce(filter::text, '')`, f.schema, claimLapsed, gap), name, owner, stamp)
	if errors.Is(err, pgx.ErrNoRows) {
		return c, ErrClaimed
	}
	return c, pgsql.Classify(ctx, err)
}

// renew extends the claims that have these stamps, and must be repeated about once a second.
// It returns the filter's name by stamp, and leaves out the claims that have been replaced or
// need a repair. After distrustFilter, it gives a filter a new name at most once a minute.
func (f *Feed) renew(ctx context.Context, stamps []string) (map[string]string, error) {
	const due = "filter is null and coalesce(filter_renewed < now() - interval '1 minute', true)"
	filters := map[string]string{}
	err := f.transact(ctx, usualSettings, func(b *pgx.Batch) {
		b.Queue(fmt.Sprintf(`
			update %[1]s.datasets set claimed = now(),
				filter = case when %[2]s then gen_random_uuid() else filter end,
				filter_renewed = case when %[2]s then now() else filter_renewed end
			where stamp = any ($1::text[]) and repair is null
			returning stamp, coalesce(filter::text, '')`, f.schema, due), stamps).Query(func(rows pgx.Rows) error {
			var stamp, filter string
			_, err := pgx.ForEachRow(rows, []any{&stamp, &filter}, func() error {
				filters[stamp] = filter
				return nil
			})
			return err
		})
	})
	return filters, pgsql.Classify(ctx, err)
}

// repaired records that the repair which claim returned for this stamp is done.
func (f *Feed) repaired(ctx context.Context, stamp string) error {
	return f.exec(ctx, "update "+f.schema+".datasets set repair = null where stamp = $1::text", stamp)
}

// distrustFilter records that the filter of the dataset with this stamp may lack a key.
func (f *Feed) distrustFilter(ctx context.Context, stamp string) error {
	return f.exec(ctx, "update "+f.schema+".datasets set filter = null where stamp = $1::text and filter is not null", stamp)
}

// CheckClaim fails with ErrClaimed if an owner other than this one drains d's
// changes. An empty owner is one that has never claimed.
func (f *Feed) CheckClaim(ctx context.Context, d *spec.Dataset, owner string) error {
	var taken bool
	err := f.queryRow(ctx, []any{&taken},
		"select exists (select from "+f.schema+".datasets where name = $1 and owner <> $2 and claimed >= "+claimLapsed+")", d.Name, owner)
	if taken {
		return fmt.Errorf("dataset %q: %w", d.Name, ErrClaimed)
	}
	return feedError(ctx, d.Name, err)
}
