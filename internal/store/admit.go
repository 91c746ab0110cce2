package store

import (
	"context"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Place is one query's request to run within the fleet's limits.
type Place struct {
	Token   string
	Dataset string
	Urgent  bool
	Fleet   dataset.Guard
	MaxOwn  int // the dataset's most queries at once
}

// Admit takes a place for LeaseLife, or renews it. It reports false if a limit is reached.
func (s *Store) Admit(ctx context.Context, p Place) (bool, error) {
	reply, err := s.eval(ctx, s.scripts.admit, []string{s.guardKey()},
		p.Token, p.Dataset, p.Urgent, LeaseLife.Milliseconds(), p.Fleet.MaxConcurrent, p.MaxOwn, p.Fleet.MaxRate)
	return err == nil && reply[0] != "", err
}

// Vacate gives a place up.
func (s *Store) Vacate(ctx context.Context, p Place) error {
	return redisconn.Do(ctx, func(ctx context.Context) error { return s.rdb.HDel(ctx, s.guardKey(), "q"+p.Token).Err() })
}

// awaitLoads returns when the dataset's loads that are running now have been published or have failed.
func (d *Dataset) awaitLoads(ctx context.Context) error {
	var waiting []string
	for {
		running, err := d.s.eval(ctx, d.s.scripts.running, []string{d.s.guardKey()}, d.name)
		if waiting != nil {
			running = slices.DeleteFunc(running, func(place string) bool { return !slices.Contains(waiting, place) })
		}
		if waiting = running; err != nil || len(waiting) == 0 {
			return err
		}
		background.Sleep(ctx, 10*time.Millisecond)
	}
}
