package reader

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// upkeepPeriod is how often reads of one id cause background work, at most.
	upkeepPeriod = 500 * time.Millisecond
	// upkeepPause lets ids gather between two batches.
	upkeepPause = 25 * time.Millisecond
	// maxUpkeep bounds the ids that wait. A later read asks again for one that is turned away.
	maxUpkeep = 100_000
)

// upkeep is the queue of ids whose reads left work for the background: to
// recheck the local entry, extend the key's retention, or refresh the value.
type upkeep struct {
	wake chan struct{}
	turn chan struct{} // full while a batch is being done

	mu    sync.Mutex
	due   []string
	asked map[string]occasion // in this period
}

type occasion struct {
	version envelope.Time
	phase   envelope.Phase
}

func (u *upkeep) ask(id string, version envelope.Time, phase envelope.Phase) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if last, ok := u.asked[id]; (ok && last == occasion{version, phase}) || len(u.due) >= maxUpkeep {
		return
	}
	u.asked[id], u.due = occasion{version, phase}, append(u.due, id)
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

func (r *Reader[K, V]) startUpkeep() {
	u, s := &r.upkeep, r.loader.Store
	u.wake, u.turn, u.asked = make(chan struct{}, 1), make(chan struct{}, 1), map[string]occasion{}
	s.Every(upkeepPeriod, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.asked = map[string]occasion{}
	})
	s.Go(func() {
		for ctx := s.Context(); ; background.Sleep(ctx, upkeepPause) {
			select {
			case <-ctx.Done():
				return
			case <-u.wake:
			}
			r.tendDue(ctx)
		}
	})
	r.client.onClose(func(ctx context.Context) {
		if !r.data.CutOff() {
			r.tendDue(ctx)
			r.loader.AwaitBackground(ctx)
		}
	})
}

// tendDue returns when all that was asked for before the call has been done.
func (r *Reader[K, V]) tendDue(ctx context.Context) {
	u := &r.upkeep
	select {
	case u.turn <- struct{}{}:
		defer func() { <-u.turn }()
	case <-ctx.Done():
		return
	}
	u.mu.Lock()
	due := u.due
	u.due = nil
	u.mu.Unlock()
	// A master that is down must not fail the others' keys.
	var masters sync.WaitGroup
	for _, ids := range r.data.ByMaster(due) {
		masters.Go(func() { r.tendAll(ctx, ids) })
	}
	masters.Wait()
}

func (r *Reader[K, V]) tendAll(ctx context.Context, ids []string) {
	for batch := range slices.Chunk(ids, cachekey.MaxBatch) {
		if err := r.tend(ctx, batch); err != nil && ctx.Err() == nil {
			r.loader.Log.Warn("could not recheck or refresh", "dataset", r.loader.Dataset.Name, "error", err)
			background.Sleep(ctx, upkeepPeriod/5)
			return
		}
	}
}

// tend looks at each id's envelope as it is now, and does what that calls for.
func (r *Reader[K, V]) tend(ctx context.Context, ids []string) error {
	now := r.loader.Store.Now()
	heads, err := r.data.Peek(ctx, ids)
	if err != nil {
		return err
	}
	var used, stale []string
	var versions []envelope.Time
	for i, id := range ids {
		h, missing := envelope.ParseHeader(heads[i])
		r.data.Hear(id, h.Version)
		if missing != nil {
			continue
		}
		if now >= h.ExtendAt() {
			used, h.Used = append(used, id), now
		}
		// Past MaxStale, the read itself waits for the load.
		if phase, _ := h.Phase(now); phase == envelope.Due || phase == envelope.Stale {
			stale, versions = append(stale, id), append(versions, h.Version)
		} else if r.local != nil {
			r.local.confirm(id, h.Version, quietUntil(&h, now))
		}
	}
	return errors.Join(r.loader.RefreshStale(ctx, stale, versions), r.data.Touch(ctx, used))
}

// quietUntil returns when a read of an envelope that Redis showed at now next has work to do.
func quietUntil(h *envelope.Header, now envelope.Time) envelope.Time {
	switch phase, end := h.Phase(now); phase {
	case envelope.Fresh:
		return min(end, now.Add(store.Recheck), h.ExtendAt())
	case envelope.Due, envelope.Stale:
		return min(end, now.Add(upkeepPeriod))
	}
	return 0
}
