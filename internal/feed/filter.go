package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/spec"
)

// ErrUnsafeFilter means that a dataset's Bloom filter could hide a row, and so is not used.
var ErrUnsafeFilter = errors.New("the filter is not used")

// filterProblem says why the dataset's Bloom filter must not be used, if there is a reason.
func (p *plan) filterProblem(d *spec.Dataset) string {
	switch {
	case d.Bloom == nil:
		return ""
	case p.NoFilter != "" || d.Bloom.WritesAnnounced:
		return p.NoFilter
	}
	return p.KeysUnseen
}

// keepsFilter reports whether the dataset has a Bloom filter that the feed keeps whole.
func (p *plan) keepsFilter(d *spec.Dataset) bool {
	return d.Bloom != nil && p.filterProblem(d) == ""
}

func unsafeFilter(problem string) error {
	if problem == "" {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrUnsafeFilter, problem)
}

// FilterName returns the Progress.Filter that a Bloom filter has if its scan
// begins now. If the last filter is distrusted, it names a new one.
func FilterName(ctx context.Context, f *Feed, d *spec.Dataset) (name string, err error) {
	p, _, err := f.verify(ctx, d)
	if err != nil {
		return "", err
	} else if err := unsafeFilter(p.filterProblem(d)); err != nil {
		return "", err
	}
	// A row that has a name is not updated, since the consumer's claim would wait for its lock.
	err = f.queryRow(ctx, []any{&name}, fmt.Sprintf(`
		with old as (select filter from %[1]s.datasets where name = $1), named as (
			update %[1]s.datasets set filter = coalesce(filter, gen_random_uuid()),
				filter_renewed = case when filter is null then now() else filter_renewed end
			where name = $1 and (select filter from old) is null returning filter)
		select coalesce((select filter::text from old), (select filter::text from named), '')`, f.schema), d.Name)
	return name, feedError(ctx, d.Name, err)
}

// CheckUnwatchedFilter fails with ErrUnsafeFilter if the SQL of a dataset that
// is not watched shows that its filter could hide a row, though writes are announced.
func CheckUnwatchedFilter(ctx context.Context, f *Feed, d *spec.Dataset) error {
	if f == nil || d.Watched() || d.Bloom == nil || d.Query == "" && d.KeysQuery == "" {
		return nil
	}
	p, err := f.makePlan(ctx, d)
	switch {
	case err == nil:
		return unsafeFilter(p.NoFilter)
	case !isRefusal(err):
		return err
	case slices.ContainsFunc(d.Key, func(part cachekey.Part) bool { return part.Type == cachekey.Text }):
		// The role lacks the TEMP right, or the server is a standby.
		return unsafeFilter(fmt.Sprintf("a text part of the key may have several spellings (%v)", err))
	}
	return nil
}
