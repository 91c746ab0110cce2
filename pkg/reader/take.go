package reader

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// briefLife is how long the local cache keeps an answer that has no envelope of its own.
const briefLife = time.Second

// take answers a read from an envelope, or else says what load it needs. A
// load's envelope has been judged already, and is served whatever its age.
func (r *Reader[K, V]) take(ctx context.Context, rd *read[K, V], raw string, source Source, now envelope.Time) {
	if rd.old.entry != nil && source == FromRedis {
		// Redis knows better than the local entry, which may have been invalidated.
		rd.old = answer[V]{}
		r.local.changed(rd.want.ID, 0)
	}
	rd.want.Seen = ""
	if raw == "" {
		return
	}
	h, payload, err := envelope.Open(raw)
	if err != nil {
		r.discard(ctx, rd, raw, err)
		return
	}
	rd.want.Seen = raw
	phase, _ := h.Phase(now)
	if source == FromRedis && h.Generation != r.data.Generation() {
		return
	}
	if source == FromRedis && phase == envelope.Dead {
		r.upkeep.ask(rd.want.ID, h.Version, phase) // it has been read, so it must not be swept
		return
	}
	e, err := r.decode(h, payload)
	switch {
	case errors.Is(err, ErrSchema):
		r.misfit(ctx, rd, e, now)
		return
	case err != nil:
		r.discard(ctx, rd, raw, err)
		return
	case source == FromRedis && phase == envelope.Retained:
		rd.old = answer[V]{entry: e, source: source}
	default:
		rd.answer = answer[V]{entry: e, source: source}
		if r.local != nil {
			r.keep(rd, quietUntil(&h, now), len(payload))
		}
	}
	if (source == FromRedis && phase != envelope.Fresh) || now >= h.ExtendAt() {
		r.upkeep.ask(rd.want.ID, h.Version, phase)
	}
}

// decode always returns an entry, which holds the error too.
func (r *Reader[K, V]) decode(h envelope.Header, payload string) (*entry[V], error) {
	e, ok := r.spare.Get().(*entry[V])
	if !ok {
		e = new(entry[V])
	}
	e.header = h
	if h.Flags&envelope.Absent != 0 && payload == codec.Nil {
		e.err = ErrNotFound
		return e, nil
	}
	var err error
	if e.value, err = r.values.Decode(payload); err != nil {
		e.err = fmt.Errorf("read %s: %w", r.loader.Dataset.Name, err)
	}
	return e, err
}

// discard removes a damaged envelope, so that it is rebuilt. The load reports a foreign key.
func (r *Reader[K, V]) discard(ctx context.Context, rd *read[K, V], raw string, cause error) {
	if rd.want.Seen = ""; !errors.Is(cause, envelope.ErrForeign) {
		r.loader.Log.Warn("rebuilding a damaged envelope", "key", r.data.Key(rd.want.ID), "error", cause)
		rd.err = r.data.Discard(ctx, rd.want.ID, raw)
	}
}

// misfit handles a value that does not fit the type. A newer loader may mend
// that, so the fleet reloads the key once per TTL; after that the error stands.
func (r *Reader[K, V]) misfit(ctx context.Context, rd *read[K, V], e *entry[V], now envelope.Time) {
	at, first, err := r.data.ClaimReload(ctx, rd.want.ID, e.header.TTL)
	if err != nil || rd.want.After != 0 || e.header.Begun > at {
		r.serveBriefly(rd, e, fromNowhere, now)
		return
	}
	rd.want.After = at
	if first && !r.loader.CanLoad() {
		// A refresher passes over a fresh value.
		_, rd.err = r.data.Change(ctx, store.Refresh, []string{rd.want.ID})
	}
}

func (r *Reader[K, V]) serveBriefly(rd *read[K, V], e *entry[V], source Source, now envelope.Time) {
	e.brief, rd.answer = true, answer[V]{entry: e, source: source}
	if r.local != nil {
		r.keep(rd, now.Add(briefLife), 0)
	}
}

// keep puts a read's answer in the local cache.
func (r *Reader[K, V]) keep(rd *read[K, V], quiet envelope.Time, payloadSize int) {
	e := rd.entry
	e.quiet.Store(int64(quiet))
	e.weight = uint32(min(entryOverhead+len(rd.want.ID)+r.values.Size(&e.value, payloadSize), math.MaxInt32))
	// What comes through Redis may be older than what this process has loaded alone, whatever its version.
	r.local.fill(rd.key, rd.want.ID, rd.fetch, e, func() bool { return !rd.alone && r.data.Owes(rd.want.ID) })
}
