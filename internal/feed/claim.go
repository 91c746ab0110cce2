package feed

import (
	"context"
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

// claim records that owner drains these datasets' changes, and must be repeated
// about once a second. The claims leave out those that another owner holds. It
// also returns the names of the retired datasets.
//
// A stamp that differs from the recorded one is a gap. The repair that it calls for
// stays recorded until repaired is called, so it outlasts any failure. A gap gives the
// filter a new name at once. After distrustFilter it gets one at most once a minute.
func (f *Feed) claim(ctx context.Context, owner string, names, stamps []string) (claims map[string]claim, retired []string, err error) {
	const gap, renew = "d.stamp is distinct from excluded.stamp", "d.filter is null and coalesce(d.filter_renewed < now() - interval '1 minute', true)"
	claims = map[string]claim{}
	err = f.transact(ctx, func(b *pgx.Batch) {
		b.Queue(fmt.Sprintf(`
			insert into %[1]s.datasets as d (name, owner, claimed, stamp, repair, filter)
			select name, $1::text, now(), stamp, 'stale', gen_random_uuid() from unnest($2::text[], $3::text[]) as mine(name, stamp) order by name
			on conflict (name) do update set owner = excluded.owner, claimed = now(), stamp = excluded.stamp,
				repair = case when d.owner <> excluded.owner then 'invalidate' when %[3]s then coalesce(d.repair, 'stale') else d.repair end,
				filter = case when %[3]s or %[4]s then excluded.filter else d.filter end,
				filter_renewed = case when %[4]s then now() else d.filter_renewed end
			where d.owner is null or d.owner = excluded.owner or d.claimed < %[2]s
			returning name, coalesce(repair, ''), coalesce(filter::text, '')`, f.schema, claimLapsed, gap, renew),
			owner, names, stamps).Query(func(rows pgx.Rows) error {
			var name string
			var c claim
			_, err := pgx.ForEachRow(rows, []any{&name, &c.repair, &c.filter}, func() error {
				claims[name] = c
				return nil
			})
			return err
		})
		b.Queue("select "+f.namesWithStamps(), []string{retiredStamp}).QueryRow(func(row pgx.Row) error { return row.Scan(&retired) })
	})
	return claims, retired, pgsql.Classify(ctx, err)
}

// namesWithStamps returns the SQL for an array of the datasets whose stamps are in $1.
func (f *Feed) namesWithStamps() string {
	return "array(select name from " + f.schema + ".datasets where stamp = any ($1::text[]))"
}

// repaired records that the repairs which claim returned for these stamps are done.
func (f *Feed) repaired(ctx context.Context, stamps []string) error {
	return f.updateClaims(ctx, "repair = null", stamps)
}

// distrustFilter records that the filters of the datasets with these stamps may lack a key.
func (f *Feed) distrustFilter(ctx context.Context, stamps []string) error {
	return f.updateClaims(ctx, "filter = null", stamps)
}

func (f *Feed) updateClaims(ctx context.Context, change string, stamps []string) error {
	if len(stamps) == 0 {
		return nil
	}
	return pgsql.Classify(ctx, f.transact(ctx, func(b *pgx.Batch) {
		b.Queue("update "+f.schema+".datasets set "+change+" where stamp = any ($1::text[])", stamps)
	}))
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
