package queue

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
)

const (
	// pollPeriod is how often the watcher looks for ready jobs that nobody announced.
	pollPeriod = 250 * time.Millisecond
	// Every fullPollEvery-th poll also looks for delayed, running and retained jobs.
	fullPollEvery = 4
	// warnPeriod is the least time between two log lines about failed polls.
	warnPeriod = 10 * time.Second
)

// watcher tells the queues when they have work. It listens to their wake
// channels on one connection, and polls for what that misses. While all are
// empty, a poll is one command; on a Cluster it is one for each queue.
type watcher struct {
	rdb    redis.UniversalClient
	queues map[string]*servedQueue
	log    *slog.Logger
	tasks  *background.Group

	warnedAt atomic.Int64 // in Unix nanoseconds
}

func (w *watcher) start() {
	ctx := w.tasks.Context()
	go w.listen(ctx) // Drain does not wait for it, because subscribing to a frozen Redis cannot be interrupted.
	polls := 0
	w.tasks.Every(pollPeriod, func() {
		kinds := []keyKind{pending}
		if polls%fullPollEvery == 0 {
			kinds = append(kinds, scheduled, retry, lease, completed)
		}
		polls++
		for _, queues := range w.claimByMaster(ctx) {
			w.tasks.Go(func() { w.poll(ctx, queues, kinds) })
		}
	})
}

func (w *watcher) listen(ctx context.Context) {
	pubsub := w.rdb.Subscribe(ctx, slices.Collect(maps.Keys(w.queues))...)
	defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })()
	for message := range pubsub.Channel() {
		if q := w.queues[message.Channel]; q != nil {
			q.wake()
		}
	}
}

// claimByMaster marks the queues whose last poll has ended as being polled. It
// groups them by master, so that a dead one delays only its own queues.
func (w *watcher) claimByMaster(ctx context.Context) map[*redis.Client][]*servedQueue {
	masters, err := redisconn.Call(ctx, w.masters)
	if err != nil {
		w.warn(ctx, err)
	}
	groups := map[*redis.Client][]*servedQueue{}
	for _, q := range w.queues {
		if q.polling.CompareAndSwap(false, true) {
			groups[masters[q]] = append(groups[masters[q]], q)
		}
	}
	return groups
}

// masters returns each queue's master, or nothing if Redis is not a Cluster.
// A queue whose master is known to have failed gets nil, and gives the error.
func (w *watcher) masters(ctx context.Context) (masters map[*servedQueue]*redis.Client, failure error) {
	masters = map[*servedQueue]*redis.Client{}
	if cluster, ok := w.rdb.(*redis.ClusterClient); ok {
		for _, q := range w.queues {
			master, err := cluster.MasterForKey(ctx, pending.of(q.name))
			masters[q], failure = master, cmp.Or(failure, err)
		}
	}
	return masters, failure
}

// poll tells the queues of one master which of their keys of some kinds exist.
func (w *watcher) poll(ctx context.Context, queues []*servedQueue, kinds []keyKind) {
	keys := make([]string, 0, len(queues)*len(kinds))
	for _, q := range queues {
		for _, kind := range kinds {
			keys = append(keys, kind.of(q.name))
		}
	}
	keysPerCommand := len(keys)
	if _, ok := w.rdb.(*redis.ClusterClient); ok {
		keysPerCommand = len(kinds) // A command's keys must share a slot.
	}
	existing, err := findExisting(ctx, w.rdb, slices.Collect(slices.Chunk(keys, keysPerCommand)))
	if err != nil {
		w.warn(ctx, err)
	}
	found := map[string][]keyKind{}
	for _, key := range existing {
		queue, kind := splitKey(key)
		found[queue] = append(found[queue], kind)
	}
	for _, q := range queues {
		q.observe(kinds, found[q.name], err != nil)
		q.polling.Store(false)
	}
}

func (w *watcher) warn(ctx context.Context, err error) {
	now, last := time.Now().UnixNano(), w.warnedAt.Load()
	if ctx.Err() == nil && now-last >= int64(warnPeriod) && w.warnedAt.CompareAndSwap(last, now) {
		w.log.Warn("could not look for jobs", "error", err)
	}
}

// findExisting returns the keys that exist. EXISTS only counts them, so a group
// of which some exist is halved and asked about again, in one round trip for
// all groups. After an error it still returns the keys that it found.
func findExisting(ctx context.Context, rdb redis.UniversalClient, groups [][]string) (existing []string, failure error) {
	for len(groups) > 0 {
		pipeline := rdb.Pipeline()
		counts := make([]*redis.IntCmd, len(groups))
		for i, keys := range groups {
			counts[i] = pipeline.Exists(ctx, keys...)
		}
		// One slot's refusal must not hide the other replies, so it is passed on as a value.
		refusal, err := redisconn.Call(ctx, func(ctx context.Context) (error, error) {
			_, refusal := pipeline.Exec(ctx)
			return refusal, nil
		})
		if err != nil {
			return existing, err
		}
		if refusal != nil {
			failure = redisconn.Failed(refusal)
		}
		var halves [][]string
		for i, keys := range groups {
			if n := int(counts[i].Val()); n == len(keys) {
				existing = append(existing, keys...)
			} else if n > 0 {
				halves = append(halves, keys[:len(keys)/2], keys[len(keys)/2:])
			}
		}
		groups = halves
	}
	return existing, failure
}
