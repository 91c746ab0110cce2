package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Installed returns the sorted names of the datasets that have triggers.
func (f *Feed) Installed(ctx context.Context) ([]string, error) {
	names := []string{}
	err := f.db.QueryRow(ctx, "select array(select name from "+f.schema+".datasets order by name)").Scan(&names)
	return names, unlessNotInstalled(ctx, err)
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
	_, err := f.db.Exec(ctx, fmt.Sprintf(`
		with dropped as (delete from %[1]s.outbox where dataset = $1 returning 1)
		update %[1]s.datasets set takeovers = takeovers + 1 where name = $1 and exists (select from dropped)`, f.schema), name)
	return unlessNotInstalled(ctx, err)
}

// unlessNotInstalled drops the error of a statement that found no feed.
func unlessNotInstalled(ctx context.Context, err error) error {
	if err = feedError(ctx, "", err); errors.Is(err, ErrNotInstalled) {
		return nil
	}
	return err
}
