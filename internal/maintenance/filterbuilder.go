package maintenance

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// A filter is rebuilt once its false-positive rate is overfull times its setting.
	overfull = 1.5
	// buildPause is the least time between the starts of two unscheduled builds.
	buildPause = 2 * time.Second
	// statusPeriod is how often a filter that was found whole is looked at again.
	statusPeriod = 3 * time.Second
)

// FilterLabel names what a dataset's filter is built from: the keys query, and
// the name that the change feed gives it. It is empty without a filter.
func FilterLabel(ds *spec.Dataset, feedName string) string {
	if ds.Bloom == nil {
		return ""
	}
	return fmt.Sprintf("%0*x", bloom.LabelSize, crc32.ChecksumIEEE([]byte(feedName+"\x00"+ds.KeysQuery)))
}

// SettleFilter brings Redis in line with the dataset's definition. It tells readers which filter to trust,
// unless the change feed does that, and removes a filter that is no longer wanted.
func SettleFilter(ctx context.Context, d *engine.Dataset) error {
	label, state := FilterLabel(d.Def, ""), d.State.State()
	if !d.Def.Watched() && (label != state.FilterLabel || state.CaughtUp != 0) {
		if err := d.State.SetFilter(ctx, label); err != nil {
			return err
		}
	}
	if d.Def.Bloom != nil || !state.HasFilter() {
		return nil
	}
	if err := d.Filter.Remove(ctx); err != nil {
		return err
	}
	return d.State.SetFilterKept(ctx, false)
}

// FilterBuilder builds a dataset's Bloom filter on its schedule, and early if
// the filter is lost, doubtful or overfull.
type FilterBuilder struct {
	Dataset *engine.Dataset
	// Label returns the FilterLabel that a build would have now.
	Label func(context.Context) (string, error)
}

// Run returns when ctx ends.
func (b FilterBuilder) Run(ctx context.Context) { b.task().repeat(ctx) }

// BuildNow builds the filter whether or not it is due, and returns when readers use it.
func (b FilterBuilder) BuildNow(ctx context.Context) error {
	if _, err := b.Dataset.State.Poll(ctx); err != nil {
		return err
	}
	for {
		err := b.Dataset.State.Exclusively(ctx, fleet.Filter, b.task().run)
		if err == nil {
			return b.awaitUse(ctx)
		}
		if !errors.Is(err, fleet.ErrLocked) || !background.Sleep(ctx, fleet.Heartbeat/4) {
			return err
		}
	}
}

func (b FilterBuilder) task() task {
	d, clock, started := b.Dataset, b.Dataset.Clock, time.Now()
	next := nextTick(d.Def.Bloom.Schedule)
	var checked struct {
		label string
		at    time.Time
	}
	due := func(ctx context.Context, last envelope.Time) envelope.Time {
		state := d.State.State()
		status, err := bloom.Status{Whole: true}, error(nil)
		if state.FilterLabel != checked.label || time.Since(checked.at) > statusPeriod {
			status, err = d.Filter.Status(ctx, state.FilterLabel)
			checked.label, checked.at = state.FilterLabel, time.Now()
		}
		d.Reporter.ObserveFlag(dataset.FilterInUse, status.Whole && state.TrustsFilter(clock.Now()))
		faulty := !status.Whole || status.Rate > overfull*d.Def.Bloom.FalsePositiveRate
		if faulty {
			checked.at = time.Time{}
		}
		// A Keys function in Go may have changed with this worker's code, which the label
		// cannot show. So a filter from before the worker started is rebuilt.
		older := d.Def.KeysQuery == "" && last < clock.Now().Add(-time.Since(started))
		if state.FilterLabel == "" {
			return clock.Now().Add(fleet.Heartbeat) // Readers would not use it.
		}
		if err == nil && (faulty || older) {
			return min(next(last), last.Add(buildPause))
		}
		return next(last)
	}
	return task{name: fleet.Filter, dataset: d, due: due, work: b.build}
}

func (b FilterBuilder) build(ctx context.Context) error {
	d, began := b.Dataset, time.Now()
	label, err := b.Label(ctx)
	if err != nil {
		return err
	}
	if err := d.State.SetFilterKept(ctx, true); err != nil {
		return err
	}
	var count int64
	err = d.Filter.Build(ctx, bloom.Source{
		Label: label,
		Measure: func() (_ bloom.Shape, err error) {
			count, err = b.countKeys(ctx)
			return bloom.Size(count, d.Def.Bloom.FalsePositiveRate), err
		},
		Scan:       func(bitmap *bloom.Bitmap) error { return b.eachKey(ctx, bitmap.Add) },
		AwaitLoads: func() error { return d.Process.Guard.AwaitRunning(ctx, d.Def.Name) },
	})
	if err == nil {
		d.Reporter.Log.Info("built the filter", "keys", count, "took", time.Since(began))
	}
	return err
}

func (b FilterBuilder) countKeys(ctx context.Context) (count int64, err error) {
	if b.Dataset.Def.Count != nil {
		return b.Dataset.Def.Count(ctx)
	}
	err = b.eachKey(ctx, func(string) { count++ })
	return count, err
}

func (b FilterBuilder) eachKey(ctx context.Context, visit func(id string)) error {
	for ids, err := range b.Dataset.Def.KeyBatches(ctx) {
		if err != nil {
			return err
		}
		for _, id := range ids {
			visit(id)
		}
	}
	return nil
}

// awaitUse waits until readers use a filter with the current label. If the label
// changed during the build, a refresher must first build the filter again.
func (b FilterBuilder) awaitUse(ctx context.Context) error {
	for deadline := time.Now().Add(2 * fleet.LeaseLife); time.Now().Before(deadline); background.Sleep(ctx, fleet.Heartbeat/10) {
		if used, err := b.inUse(ctx); used || err != nil {
			return err
		}
	}
	return errors.New("the filter is built, but readers will not use it until a refresher with the same settings is running, " +
		"its change feed has caught up, and it has finished any build that a change meanwhile called for")
}

func (b FilterBuilder) inUse(ctx context.Context) (bool, error) {
	state, err := b.Dataset.State.Poll(ctx)
	if err != nil || !state.TrustsFilter(b.Dataset.Clock.Now()) {
		return false, err
	}
	if status, err := b.Dataset.Filter.Status(ctx, state.FilterLabel); err != nil || !status.Whole {
		return false, err
	}
	label, err := b.Label(ctx)
	return label == state.FilterLabel, err
}
