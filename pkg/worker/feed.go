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
	"github.com/everwarm/everwarm/internal/redisconn"
)

const feedTimeout = 10 * time.Second

// feedService runs the one consumer of a worker's watched datasets.
type feedService struct {
	process  *engine.Process
	consumer *feed.Consumer
	requests *pollRequests
	datasets []*engine.Dataset
	// lock is shared by the refreshers that watch the same datasets by the same definitions. Those of
	// another program have their own, and drain their own share of the outbox.
	lock fleet.Task
}

// newFeedService returns nil if no dataset is watched. It fails if Postgres says that one lacks its triggers.
func newFeedService(ctx context.Context, process *engine.Process, f *feed.Feed, datasets []*engine.Dataset) (*feedService, error) {
	ctx, cancel := context.WithTimeout(ctx, feedTimeout)
	defer cancel()
	requests := newPollRequests(process)
	s := &feedService{process: process, consumer: feed.NewConsumer(f, requests, process.Log), requests: requests}
	var names []string
	for _, d := range datasets {
		if !d.Def.Watched() {
			continue
		}
		if err := f.Check(ctx, d.Def); errors.Is(err, feed.ErrNotInstalled) {
			return nil, err
		}
		s.consumer.Add(d.Def, feedCache{d})
		s.datasets, names = append(s.datasets, d), append(names, d.Def.Name+" "+string(fleet.DefinitionOf(d.Def)))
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
	member := s.process.Member
	s.process.Polls.Serve(s.requests.receive)
	var identity string
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		// Each member remembers the identity, so that it can restore it after a flush.
		shared, err := member.Identify(ctx, cmp.Or(identity, redisconn.NewToken()))
		if identity = cmp.Or(shared, identity); identity != "" {
			err = s.drainInTurn(ctx, identity)
		}
		if wait = fleet.Heartbeat / 2; !errors.Is(err, fleet.ErrLocked) {
			s.datasets[0].Reporter.Warn(ctx, "the change feed stopped, and will go on from where it was", err)
			wait = fleet.Heartbeat
		}
	}
}

// drainInTurn drains under the lock. The lock only saves work, so on a Cluster
// whose master with the lock is down, every refresher drains until that is back.
func (s *feedService) drainInTurn(ctx context.Context, identity string) error {
	member := s.process.Member
	drain := func(ctx context.Context) error {
		defer background.KeepAlive(ctx, fleet.Heartbeat, func() { _, _ = member.Identify(ctx, identity) })()
		defer s.requests.accept()()
		return s.consumer.Run(ctx, identity)
	}
	err := member.Exclusively(ctx, s.lock, drain)
	if !errors.Is(err, redisconn.ErrRedis) || !s.process.Conn.IsCluster() {
		return err
	}
	unlocked, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer background.KeepAlive(unlocked, fleet.Heartbeat, func() {
		if err := member.Exclusively(unlocked, s.lock, func(context.Context) error { return nil }); !errors.Is(err, redisconn.ErrRedis) {
			stop(fleet.ErrLocked)
		}
	})()
	err = drain(unlocked)
	return cmp.Or(context.Cause(unlocked), err)
}

// feedLag returns the age of the oldest commit that the feed may have yet to mark, or the time since started if it has never reported.
func feedLag(d *engine.Dataset, started time.Time) time.Duration {
	if state := d.State.State(); state.CaughtUp != 0 {
		return max(d.Clock.Now().Sub(max(state.CaughtUp, state.Followed)), 0)
	}
	return time.Since(started)
}
