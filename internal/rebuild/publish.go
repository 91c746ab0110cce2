package rebuild

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// maxLostLeases is how often a flight loads in vain before Redis gets the blame.
const maxLostLeases = 3

// publish stores what a query found, and answers its flights.
func (r *round) publish(ctx context.Context, batch []*flight, payloads map[string][]byte, failed dataset.KeyErrors[string], began envelope.Time) {
	loaded, sealed := make([]*flight, 0, len(batch)), make([]string, 0, len(batch))
	var unloaded []*flight
	var errs []error
	for _, f := range batch {
		raw, err := "", failed[f.id]
		if err == nil {
			raw, err = r.seal(ctx, f, payloads[f.id], began)
		}
		if err == nil {
			loaded, sealed = append(loaded, f), append(sealed, raw)
		} else {
			unloaded, errs = append(unloaded, f), append(errs, err)
		}
	}
	r.giveUpEach(ctx, unloaded, errs)

	var err error
	if r.class == alone {
		err = r.Data.Owe(ids(loaded), began)
	} else {
		sealed, err = r.Data.Publish(context.WithoutCancel(ctx), r.token, ids(loaded), sealed, r.Dataset.NullTTL)
	}
	if err != nil {
		r.giveUp(ctx, loaded, err)
		return
	}
	r.deliver(loaded, sealed)
}

// deliver answers the flights that were stored, and loads again those that
// lost their lease or changed meanwhile.
func (r *round) deliver(flights []*flight, stored []string) {
	var done, lost, hopeless []*flight
	var raws, marked []string
	for i, f := range flights {
		if h, err := envelope.ParseHeader(stored[i]); err == nil {
			done, raws, f.seen = append(done, f), append(raws, stored[i]), ""
			if h.Flags&(envelope.Marked|envelope.Void) != 0 && !r.fading(f.id, stored[i]) {
				marked = append(marked, f.id)
			}
		} else if f.lostLeases++; f.lostLeases < maxLostLeases {
			lost = append(lost, f)
		} else {
			hopeless = append(hopeless, f)
		}
	}
	r.Count(dataset.KeyLoaded, len(done))
	r.Rebuild(marked)
	r.finish(done, func(i int) Result { return Result{Raw: raws[i]} })
	r.again(lost)
	if len(hopeless) > 0 {
		r.Log.Warn("leases keep vanishing from Redis; is it evicting keys at maxmemory?", "dataset", r.Dataset.Name)
		r.fail(hopeless, fmt.Errorf("%w to keep the lease", redisconn.ErrRedis))
	}
}

// seal wraps a payload, or the lack of one, in the dataset's policy.
func (r *round) seal(ctx context.Context, f *flight, payload []byte, began envelope.Time) (string, error) {
	ds := r.Dataset
	h := envelope.Header{Generation: r.generation, TTL: ds.TTL + rand.N(ds.TTL/10), MaxStale: ds.MaxStale, Retain: ds.Retain}
	if r.class == alone {
		h.Generation = r.Data.Generation()
	} else {
		began = r.leased[f]
	}
	h.Version, h.Begun, h.Loaded, h.Used = began, began, began, began

	if payload == nil || (ds.Rows == dataset.Many && (string(payload) == codec.EmptyList || string(payload) == codec.Nil)) {
		h.Flags, h.TTL, h.MaxStale, payload = envelope.Absent, ds.NullTTL, 0, []byte(AbsentPayload(ds.Rows))
	}
	if r.pinned[f.id] && r.class != alone {
		var err error
		if h.Copies, err = r.PinnedCopies(ctx, f.id); err != nil {
			return "", err
		}
		h.Flags |= envelope.Pinned
	}
	raw, err := envelope.Seal(h, payload)
	return string(raw), err
}

// AbsentPayload returns what an id with no row holds.
func AbsentPayload(rows dataset.Rows) string {
	if rows == dataset.Many {
		return codec.EmptyList
	}
	return codec.Nil
}

// PinnedCopies returns how many copies a pinned id has.
func (l *Loader) PinnedCopies(ctx context.Context, id string) (uint8, error) {
	if n := l.Dataset.Hot.Copies; n > 0 {
		return uint8(n), nil
	}
	return l.Data.Cover(ctx, id)
}
