package bloom_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/testbed"
)

const label = "12345678"

// source scans ids, and then calls during.
func source(during func() error, ids ...string) bloom.Source {
	return bloom.Source{
		Label:   label,
		Measure: func() (bloom.Shape, error) { return bloom.Size(1000, 0.0001), nil },
		Scan: func(bitmap *bloom.Bitmap) error {
			for _, id := range ids {
				bitmap.Add(id)
			}
			return during()
		},
		AwaitLoads: nothing,
	}
}

func nothing() error { return nil }

func wantRejected(t *testing.T, filter *bloom.Filter, want map[string]bool) {
	t.Helper()
	ids, got := slices.Collect(maps.Keys(want)), map[string]bool{}
	for i, rejected := range filter.Rejects(t.Context(), label, ids) {
		got[ids[i]] = rejected
	}
	testbed.Equal(t, "the rejections", got, want)
}

func TestAFilterAdmitsWhatWasScannedOrAddedAtAnyTime(t *testing.T) {
	data := servers.Fleet(t).Process().Named("sku")
	filter := data.Filter
	wantRejected(t, filter, map[string]bool{"absent": false})
	must(t, filter.Build(t.Context(), source(nothing, "deleted")))
	must(t, filter.Build(t.Context(), source(func() error {
		must(t, data.Changer.AddToFilter(t.Context(), []string{"during"}))
		_, err := data.Changer.Invalidate(t.Context(), []string{"invalidated"}) // by a process that knows of no filter
		must(t, err)
		wantRejected(t, filter, map[string]bool{"deleted": false, "during": false, "absent": true})
		return nil
	}, "scanned")))
	must(t, data.Changer.AddToFilter(t.Context(), []string{"after"}))
	wantRejected(t, filter, map[string]bool{"scanned": false, "during": false, "invalidated": false, "after": false, "deleted": true, "absent": true})
	testbed.Equal(t, "under another label", filter.Rejects(t.Context(), "87654321", []string{"absent"}), []bool{false})
}

func TestABuildThatFailsOrLosesItsShardsHidesNothing(t *testing.T) {
	f := servers.Fleet(t)
	filter := f.Process().Named("sku").Filter
	wantWhole := func(want bool) {
		t.Helper()
		status, err := filter.Status(t.Context(), label)
		must(t, err)
		testbed.Equal(t, "the filter is whole", status.Whole, want)
	}
	must(t, filter.Build(t.Context(), source(nothing, "row")))
	errBroken := errors.New("the scan broke")
	if err := filter.Build(t.Context(), source(func() error { return errBroken })); !errors.Is(err, errBroken) {
		t.Fatalf("got %v", err)
	}
	wantWhole(true)
	wantRejected(t, filter, map[string]bool{"row": false, "absent": true})
	testbed.Equal(t, "the build's leftovers", f.Keys("*:next"), nil)

	if err := filter.Build(t.Context(), source(func() error { return filter.Remove(t.Context()) })); err == nil {
		t.Error("a build succeeded without its shards")
	}
	wantWhole(false)
	wantRejected(t, filter, map[string]bool{"row": false})
}
