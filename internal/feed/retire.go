package feed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Installed returns the sorted names of the datasets that have triggers.
func (f *Feed) Installed(ctx context.Context) ([]string, error) {
	names := []string{}
	held, err := f.heldFormat(ctx)
	query := map[string]string{
		format:  "select array(select jsonb_object_keys(" + f.schema + ".plans()) order by 1)",
		format1: "select array(select name from " + f.schema + ".datasets order by 1)",
	}[held]
	if query == "" {
		return names, err
	}
	err = f.queryRow(ctx, []any{&names}, query)
	return names, pgsql.Classify(ctx, err)
}

// UninstallDataset removes one dataset's triggers and outbox rows.
func (f *Feed) UninstallDataset(ctx context.Context, name string) error {
	installed, err := f.Installed(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(installed, name) {
		return setting.Refuse("Dataset", "%.80q has no triggers; the change feed is installed for %s", name, cmp.Or(strings.Join(installed, ", "), "no dataset"))
	}
	return f.Install(ctx, []*dataset.Dataset{{Name: name}})
}

// Retire deletes the outbox rows of a dataset that nothing serves any more. If
// the dataset comes back, its refresher sees that changes were dropped.
func (f *Feed) Retire(ctx context.Context, name string) error {
	if held, err := f.heldFormat(ctx); held != format {
		return err
	}
	return pgsql.Classify(ctx, f.transact(ctx, func(b *pgx.Batch) {
		b.Queue(f.removal("array[$1::text]", "true"), name)
		b.Queue("update "+f.schema+".datasets set stamp = null where name = $1", name)
	}))
}
