package feed

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/report"
)

// few is the most rows or keys that a dataset works on without taking its turn with the others.
const few = 200

// apply does all that a batch's changes call for, except to mark or invalidate the whole dataset.
func (s *stint) apply(ctx context.Context, b batch) (e effect, err error) {
	s.trouble.expire()
	if b.unreadable != nil {
		s.fallBack(ctx, b, &obstacle{cause{reason: report.Unreadable}, b.unreadable})
	}
	if len(b.changes) > 0 && !s.trouble.active {
		e, err = s.markExactly(ctx, b)
		if err == nil {
			err = s.moveMembers(ctx, e.moves)
		}
		if err != nil {
			s.fallBack(ctx, b, asObstacle("", err))
		}
	}
	s.skipping.Store(s.trouble.active)
	if s.trouble.active {
		e = s.skip(b.changes)
	}
	if e.distrust {
		return e, s.distrustFilter(ctx)
	}
	return e, nil
}

// fallBack is the one answer to all trouble: the dataset skips its changes for a while, and is marked as a whole instead.
func (s *stint) fallBack(ctx context.Context, b batch, o *obstacle) {
	if o.table == "" && len(b.changes) > 0 {
		o.table = slices.MaxFunc(b.changes, func(x, y *change) int { return x.rows - y.rows }).table
	}
	s.trouble.begin(o)
	s.warn(ctx, "changes cannot be followed to their keys, so the dataset is marked as a whole for a while", o)
}

// markExactly follows changes to their keys, and marks those. Work
// on more than a few takes its turn, and fails if that comes too late.
func (s *stint) markExactly(ctx context.Context, b batch) (e effect, err error) {
	rows := 0
	for _, c := range b.changes {
		rows += c.rows
	}
	bulk := s.consumer.gates.bulk
	if rows > few {
		if err := bulk.enterBy(ctx, b.deadline); err != nil {
			return e, err
		}
		defer bulk.leave()
	}
	if e, err = s.trace(ctx, b); err != nil {
		return e, err
	}
	if err := s.matchPatterns(ctx, &e); err != nil {
		return e, err
	}
	if e.moves, err = s.findMembers(ctx, &e); err != nil {
		return e, err
	}
	if rows <= few && len(e.changed.ids)+len(e.exists) > few {
		if err := bulk.enterBy(ctx, b.deadline); err != nil {
			return e, err
		}
		defer bulk.leave()
	}
	return e, s.markKeys(ctx, e)
}

// matchPatterns adds the cached keys that match an effect's patterns, or widens the effect if it cannot find them all.
func (s *stint) matchPatterns(ctx context.Context, e *effect) error {
	if len(e.changed.patterns) == 0 || e.whole != nil || e.invalidate {
		return nil
	}
	ids, complete, err := s.cache.Matching(ctx, slices.Collect(maps.Values(e.changed.patterns)), maxKeys)
	if !complete {
		e.widen(cause{e.patternTable, report.FanOut})
	}
	e.addChanged(e.patternTable, slices.Values(ids))
	return err
}

func (s *stint) markKeys(ctx context.Context, e effect) (err error) {
	if len(e.exists) > 0 {
		err = s.cache.AddToFilter(ctx, slices.Collect(maps.Keys(e.exists)))
	}
	if len(e.changed.ids) > 0 {
		err = errors.Join(err, s.cache.MarkKeys(ctx, slices.Collect(maps.Keys(e.changed.ids)), s.rightAt))
	}
	if err != nil {
		return err
	}
	for table, n := range e.keysBy {
		s.cache.CountMarks(table, report.ByKey, n)
	}
	return nil
}

// distrustFilter stops readers from using the filter, and records that before the changes can be deleted.
func (s *stint) distrustFilter(ctx context.Context) error {
	if err := s.progress.setFilter(ctx, ""); err != nil {
		return err
	}
	err := s.consumer.gates.quick.do(ctx, func() error { return s.consumer.feed.distrustFilter(ctx, s.stamp) })
	s.filterSeen = time.Now()
	return err
}
