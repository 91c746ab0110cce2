package feed

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// retiredStamp is the stamp of a retired dataset. Its triggers go on logging, and any consumer throws that away.
const retiredStamp = "retired"

// Retire drops the changes of a dataset that the fleet named owner no longer
// serves, until somebody claims it again and has its cache invalidated. It does
// nothing if a refresher drains the dataset, or if one on another Redis has
// done so within a day.
func (f *Feed) Retire(ctx context.Context, name, owner string) error {
	if held, err := f.heldFormat(ctx); held != format {
		return err
	}
	var end position
	err := f.transact(ctx, usualSettings, func(b *pgx.Batch) {
		b.Queue(fmt.Sprintf(`
			insert into %[1]s.datasets as d (name, stamp, repair) select $1::text, $3::text, 'invalidate' where %[1]s.plans() ? $1::text
			on conflict (name) do update set stamp = excluded.stamp, repair = excluded.repair
			where d.claimed is null or d.claimed < case when d.owner = $2::text then %[2]s else now() - interval '1 day' end`,
			f.schema, claimLapsed), name, owner, retiredStamp)
		b.Queue("select pg_snapshot_xmax(pg_current_snapshot())::text::bigint").QueryRow(func(row pgx.Row) error { return row.Scan(&end.from) })
	})
	if err != nil {
		return pgsql.Classify(ctx, err)
	}
	// Each page looks at the stamp again. A claim that ends the retirement invalidates all that was removed before it.
	for at, more := (position{}), true; more && err == nil; {
		at, more, err = f.clear(ctx, nil, at, end, defaultPageSize)
	}
	return err
}
