package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const feedTimeout = 10 * time.Second

// feedService runs the one consumer of a worker's watched datasets.
type feedService struct {
	process  *engine.Process
	consumer *feed.Consumer
	datasets []*engine.Dataset
	// lock is shared by the refreshers that watch the same datasets. Those of
	// another program have their own, and drain their own share of the outbox.
	lock fleet.Task
}

// newFeedService returns nil if no dataset is watched. It fails if Postgres says that one lacks its triggers.
func newFeedService(ctx context.Context, process *engine.Process, f *feed.Feed, datasets []*engine.Dataset) (*feedService, error) {
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	s := &feedService{process: process, consumer: feed.NewConsumer(f, process.Log)}
	var names []string
	for _, d := range datasets {
		if !d.Def.Watched() {
			continue
		}
		if err := f.Check(ctx, d.Def); errors.Is(err, feed.ErrNotInstalled) {
			return nil, err
		}
		s.consumer.Add(d.Def, feedCache{process, d})
		s.datasets, names = append(s.datasets, d), append(names, d.Def.Name)
	}
	if names == nil {
		return nil, nil
	}
	slices.Sort(names)
	s.lock = fleet.Task(fmt.Sprintf("%s:%08x", fleet.Feed, crc32.ChecksumIEEE(fmt.Append(nil, names))))
	return s, nil
}

// run drains the outbox whenever no other refresher does, until ctx ends.
func (s *feedService) run(ctx context.Context) {
	member, identity := s.process.Member, redisconn.NewToken()
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		wait = fleet.Heartbeat / 2
		// Each member remembers the identity, so that it outlasts a flush.
		shared, err := member.Identify(ctx, identity)
		if err == nil {
			identity = shared
			err = member.Exclusively(ctx, s.lock, func(ctx context.Context) error {
				defer background.KeepAlive(ctx, fleet.Heartbeat, func() { _, _ = member.Identify(ctx, identity) })()
				return s.consumer.Run(ctx, identity)
			})
		}
		if !errors.Is(err, fleet.ErrLocked) {
			s.datasets[0].Reporter.Warn(ctx, "the change feed stopped, and will go on from where it was", err)
			wait = fleet.Heartbeat
		}
	}
}

// feedCache is a dataset as the feed's consumer sees it.
type feedCache struct {
	process *engine.Process
	dataset *engine.Dataset
}

func (c feedCache) Refresh(ctx context.Context, ids []string) error {
	return c.dataset.Refresher.RefreshCached(ctx, ids)
}

func (c feedCache) AddToFilter(ctx context.Context, ids []string) error {
	return c.dataset.Filter.Add(ctx, ids)
}

func (c feedCache) MarkStale(ctx context.Context) error { return c.dataset.State.MarkStale(ctx) }
func (c feedCache) InvalidateAll(ctx context.Context) error {
	return c.dataset.State.InvalidateAll(ctx)
}

func (c feedCache) Report(ctx context.Context, progress feed.Progress) error {
	d, now := c.dataset, c.process.Conn.Clock.Now()
	known, stamp := d.State.State(), ""
	if progress.Filter != "" {
		stamp = maintenance.FilterStamp(d.Def, progress.Filter)
	}
	caughtUp := known.CaughtUp
	if !progress.CaughtUp.IsZero() {
		caughtUp = now.Add(-time.Since(progress.CaughtUp))
	}
	if progress.Behind || caughtUp == 0 {
		caughtUp = min(cmp.Or(caughtUp, now), now.Add(-notify.RecheckAfter)) // which is too long ago for readers to use the filter
	}
	if err := d.State.SetFilter(ctx, stamp, caughtUp); err != nil || stamp == known.FilterStamp {
		return err
	}
	// Readers learn of the new stamp only at their next poll, but a missing filter lets them through at once.
	if known.FilterStamp != "" {
		if err := d.Filter.Remove(ctx); err != nil {
			return err
		}
	}
	_, err := d.State.Poll(ctx)
	return err
}

// filterStamp returns the stamp of a filter whose build starts now.
func filterStamp(ctx context.Context, f *feed.Feed, ds *dataset.Dataset) (string, error) {
	if !ds.Watched() {
		return maintenance.FilterStamp(ds, ""), nil
	}
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	name, err := feed.FilterName(ctx, f, ds)
	return maintenance.FilterStamp(ds, name), err
}

// feedLag returns the time since the feed was last caught up, or since started if it never was.
func feedLag(process *engine.Process, d *engine.Dataset, started time.Time) time.Duration {
	if caughtUp := d.State.State().CaughtUp; caughtUp != 0 {
		return max(process.Conn.Clock.Now().Sub(caughtUp), 0)
	}
	return time.Since(started)
}
