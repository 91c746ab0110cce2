package feed

import (
	"context"
	"sync"
	"time"
)

// maxDelay is how long a commit may wait before readers are told not to use the
// filter. It leaves them 100 ms of the 250 within which a new row must show.
const maxDelay = 150 * time.Millisecond

// reporter tells a cache about its dataset's progress. It pauses
// the filter by itself when the follower is late, whatever the cause.
type reporter struct {
	cache Cache

	mu    sync.Mutex // held during a report, so that reports arrive in order
	told  Progress
	alarm *time.Timer // pauses the filter; nil while that is not needed
}

// tell reports a change of the progress, if it makes a difference.
func (r *reporter) tell(ctx context.Context, change func(*Progress)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.told
	change(&next)
	if next == r.told {
		return nil
	}
	return r.send(ctx, next)
}

func (r *reporter) send(ctx context.Context, p Progress) error {
	err := r.cache.Report(ctx, p)
	if err == nil {
		r.told = p
	}
	return err
}

// start replaces whatever has been reported, also by an earlier consumer.
func (r *reporter) start(ctx context.Context, p Progress) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.send(ctx, p)
}

// setFilter tells readers which filter to use. An empty name means none.
func (r *reporter) setFilter(ctx context.Context, name string) error {
	return r.tell(ctx, func(p *Progress) { p.Filter = name })
}

// pauseFilter stops readers from using the filter, until a report says that the feed has caught up.
func (r *reporter) pauseFilter(ctx context.Context) error {
	return r.tell(ctx, func(p *Progress) { p.Behind = p.Behind || p.Filter != "" })
}

// advance follows a batch. It reports if that is due, if the trouble has changed, or if
// the stint has caught up for the first time. A prompt poll ends a pause of the filter.
func (r *reporter) advance(ctx context.Context, b batch, followed time.Time, trouble string) error {
	prompt := b.complete != nil && time.Since(b.complete.began) < maxDelay
	return r.tell(ctx, func(p *Progress) {
		if b.report || p.Trouble != trouble || p.CaughtUp.IsZero() && b.complete != nil {
			p.Followed, p.Trouble = followed, trouble
			if b.complete != nil {
				p.CaughtUp, p.Behind = b.complete.checked, !prompt && (p.Behind || p.Filter != "")
			}
		}
		if b.complete != nil && p.Filter != "" {
			r.setAlarm(ctx, b.complete.began.Add(maxDelay))
		}
	})
}

// setAlarm needs r.mu.
func (r *reporter) setAlarm(ctx context.Context, at time.Time) {
	if r.alarm == nil {
		ctx := context.WithoutCancel(ctx)
		r.alarm = time.AfterFunc(time.Until(at), func() { r.pauseIfServing(ctx) })
	} else {
		r.alarm.Reset(time.Until(at))
	}
}

// stop pauses the filter at the end of a stint.
func (r *reporter) stop(ctx context.Context) {
	r.mu.Lock()
	if r.alarm != nil {
		r.alarm.Stop()
	}
	r.mu.Unlock()
	r.pauseIfServing(ctx)
}

// pauseIfServing ignores errors, since readers stop using a filter by themselves when reports cease.
func (r *reporter) pauseIfServing(ctx context.Context) {
	if r.cache.Serving() {
		_ = r.pauseFilter(ctx)
	}
}
