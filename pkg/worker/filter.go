package worker

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// overfull is how many times its setting a filter's rate may reach before it is rebuilt.
	overfull = 1.5
	// filterPause is the least time between the starts of two unscheduled builds.
	filterPause = 2 * time.Second
)

// filterStamp names what a filter is built from: the keys query, and this
// installation of the triggers. It is empty for a dataset with no filter. It
// fails if the dataset's triggers are missing.
func (s *service) filterStamp(ctx context.Context) (string, error) {
	var triggers string
	if len(s.Dataset.Watch) > 0 {
		ctx, cancel := context.WithTimeout(ctx, feedTimeout)
		defer cancel()
		var err error
		if triggers, err = s.feed.Check(ctx, s.Dataset); err != nil {
			return "", err
		}
	}
	if s.Dataset.Bloom == nil {
		return "", nil
	}
	return fmt.Sprintf("%0*x", store.StampSize, crc32.ChecksumIEEE([]byte(triggers+"\x00"+s.Dataset.KeysQuery))), nil
}

// vouchUnwatched does for a dataset without a change feed what the feed does for the others.
func (s *service) vouchUnwatched(ctx context.Context, state *store.State) error {
	if len(s.Dataset.Watch) > 0 {
		s.Observe(dataset.FeedLag, s.feedLag(state).Seconds())
		return nil
	}
	stamp, err := s.filterStamp(ctx)
	if err != nil || (stamp == state.FilterStamp && state.CaughtUp == 0) {
		return err
	}
	return s.vouch(ctx, stamp, 0)
}

// vouch tells readers which filter to trust, and removes one that is no longer wanted.
func (s *service) vouch(ctx context.Context, stamp string, caughtUp envelope.Time) error {
	unwanted := stamp == "" && s.Data.State().FilterStamp != ""
	if err := s.Data.Vouch(ctx, stamp, caughtUp); err != nil || !unwanted {
		return err
	}
	return s.Data.RemoveFilter(ctx)
}

// filterDue makes a build due on its schedule, and early if the filter is lost, doubtful or overfull.
func (s *service) filterDue() func(context.Context, envelope.Time) envelope.Time {
	next := afterTick(s.Dataset.Bloom.Schedule)
	return func(ctx context.Context, last envelope.Time) envelope.Time {
		state := s.Data.State()
		status, err := s.Data.FilterStatus(ctx, state.FilterStamp)
		whole := err == nil && status.Shards == bloom.Shards
		s.ObserveFlag(dataset.FilterInUse, whole && state.TrustsFilter(s.Store.Now()))
		// Keys in Go may have changed with this worker's code, and the stamp cannot show that.
		older := s.Dataset.KeysQuery == "" && last < s.Store.Now().Add(-time.Since(s.started))
		if err == nil && state.FilterStamp != "" && (!whole || older || status.Rate > overfull*s.Dataset.Bloom.FalsePositiveRate) {
			return min(next(last), last.Add(filterPause))
		}
		return next(last)
	}
}

func (s *service) buildFilter(ctx context.Context) error {
	began := time.Now()
	stamp, err := s.filterStamp(ctx)
	if err != nil {
		return err
	}
	var count int64
	measure := func() (_ bloom.Shape, err error) {
		count, err = s.countKeys(ctx)
		return bloom.Size(count, s.Dataset.Bloom.FalsePositiveRate), err
	}
	err = s.Data.BuildFilter(ctx, stamp, measure, func(filter *bloom.Filter) error { return s.eachKey(ctx, filter.Add) })
	if err == nil {
		s.Log.Info("built the filter", "dataset", s.Dataset.Name, "keys", count, "took", time.Since(began))
	}
	return err
}

func (s *service) countKeys(ctx context.Context) (count int64, err error) {
	if s.Dataset.Count != nil {
		return s.Dataset.Count(ctx)
	}
	err = s.eachKey(ctx, func(string) { count++ })
	return count, err
}

func (s *service) eachKey(ctx context.Context, visit func(id string)) error {
	for ids, err := range s.Dataset.KeyBatches(ctx) {
		if err != nil {
			return err
		}
		for _, id := range ids {
			visit(id)
		}
	}
	return nil
}

// RebuildFilter builds a dataset's Bloom filter in this process, whether or
// not the worker is running, and returns when readers use it.
func (w *Worker) RebuildFilter(ctx context.Context, name string) error {
	i := slices.IndexFunc(w.datasets, func(ds *dataset.Dataset) bool { return ds.Name == name && ds.Bloom != nil })
	if i < 0 {
		return fmt.Errorf("dataset %q has no Bloom filter", name)
	}
	process, err := w.open()
	if err != nil {
		return err
	}
	defer process.Store.Close()
	s := w.newService(process, w.datasets[i])
	if _, err := s.Data.Poll(ctx); err != nil {
		return err
	}
	for {
		err := s.Data.Exclusively(ctx, store.Filter, func(ctx context.Context) error { return s.RunChore(ctx, store.Filter, s.buildFilter) })
		if err == nil {
			return s.awaitFilter(ctx)
		}
		if !errors.Is(err, store.ErrLocked) || !background.Sleep(ctx, store.Heartbeat/4) {
			return err
		}
	}
}

func (s *service) awaitFilter(ctx context.Context) error {
	stamp, err := s.filterStamp(ctx)
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * store.LeaseLife); time.Now().Before(deadline); background.Sleep(ctx, store.Heartbeat/10) {
		state, err := s.Data.Poll(ctx)
		if err != nil || (state.FilterStamp == stamp && state.TrustsFilter(s.Store.Now())) {
			return err
		}
	}
	return errors.New("the filter is built, but readers will not use it until a refresher with the same settings is running and its change feed has caught up")
}
