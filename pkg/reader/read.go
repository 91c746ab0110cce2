package reader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// maxLoads is the most loads that one read waits for: the first, and one each
// for a result that is damaged or does not fit the type.
const maxLoads = 3

// read is one key on its way through the slow path.
type read[K comparable, V any] struct {
	answer[V] // its entry is nil until there is one

	key   K
	want  rebuild.Want
	fetch fetch
	alone bool      // it is loaded without Redis
	old   answer[V] // what to serve if nothing better can be had
	err   error     // why the last step failed
}

type answer[V any] struct {
	entry    *entry[V]
	source   Source
	doubtful bool // stale, whatever its age
}

func (rd *read[K, V]) open() bool { return rd.entry == nil && rd.err == nil }

func (r *Reader[K, V]) readOne(ctx context.Context, key K) answer[V] {
	reads, gets := [1]read[K, V]{{key: key}}, [1]store.Read{}
	r.read(ctx, reads[:], gets[:0])
	return reads[0].answer
}

// read is the slow path. It gives every read an entry, which may hold an
// error. gets is room for a request for each.
func (r *Reader[K, V]) read(ctx context.Context, reads []read[K, V], gets []store.Read) {
	keyErr := r.checkKey()
	for i := range reads {
		rd := &reads[i]
		if rd.err = keyErr; rd.err == nil {
			rd.want.ID, rd.err = r.keys.ID(rd.key)
		}
		if rd.open() && !r.fromLocal(rd) {
			rd.fetch = r.local.begin(rd.want.ID)
			gets = append(gets, store.Read{ID: rd.want.ID})
		}
	}
	if len(gets) > 0 && !r.fromRedis(ctx, reads, gets) {
		cold := slices.Clone(reads) // so that a hit's reads can stay on the stack
		r.fromFilter(ctx, cold)
		r.fromLoad(ctx, cold)
		copy(reads, cold)
	}
	for i := range reads {
		r.local.end(reads[i].want.ID, reads[i].fetch)
	}
	for i := range reads {
		rd := &reads[i]
		if rd.entry == nil {
			r.fromLastResort(ctx, rd)
		}
		if r.tally.count(rd.source) {
			r.sample(rd.key, rd.entry)
		}
	}
}

// fromLocal serves a local entry that needs some background work.
func (r *Reader[K, V]) fromLocal(rd *read[K, V]) bool {
	if r.local == nil {
		return false
	}
	e, ok := r.local.cache.GetIfPresent(rd.key)
	if !ok || e.header.Generation != r.data.Generation() {
		return false
	}
	now := r.loader.Store.Now()
	phase, end := e.header.Phase(now)
	if phase == envelope.Dead || e.brief {
		return false
	}
	rd.old = answer[V]{entry: e, source: FromLocal}
	current := phase <= envelope.Stale && e.epoch == r.local.epoch.Load()
	if !current && (!r.data.CutOff() || !r.servesWithoutRedis(e)) {
		return false
	}
	e.quiet.Store(int64(min(end, now.Add(upkeepPeriod))))
	r.upkeep.ask(rd.want.ID, e.header.Version, phase)
	rd.answer = rd.old
	return true
}

// servesWithoutRedis reports whether an old entry is better than a load by this
// process alone. A value is. An absence that has expired may hide a new row.
func (r *Reader[K, V]) servesWithoutRedis(old *entry[V]) bool {
	if old == nil {
		return false
	}
	phase, _ := old.header.Phase(r.loader.Store.Now())
	return old.header.Flags&envelope.Absent == 0 || phase <= envelope.Stale || !r.loader.CanLoad()
}

// fromRedis reports whether it answered every read.
func (r *Reader[K, V]) fromRedis(ctx context.Context, reads []read[K, V], gets []store.Read) (all bool) {
	asked := r.loader.Store.Now()
	r.data.Get(ctx, gets)
	all = true
	for i := range reads {
		if rd := &reads[i]; rd.open() {
			if rd.err = gets[0].Err; rd.err == nil {
				r.take(ctx, rd, gets[0].Raw, FromRedis, asked)
			}
			all, gets = all && rd.entry != nil, gets[1:]
		}
	}
	return all
}

// fromFilter answers for the missing ids that the filter knows to be absent.
func (r *Reader[K, V]) fromFilter(ctx context.Context, reads []read[K, V]) {
	now := r.loader.Store.Now()
	if !r.data.State().TrustsFilter(now) {
		return
	}
	places, wants := pick(reads, func(rd *read[K, V]) bool { return rd.open() && rd.want.Seen == "" && rd.want.After == 0 })
	ids := make([]string, len(wants))
	for i, want := range wants {
		ids[i] = want.ID
	}
	h := envelope.Header{Flags: envelope.Absent, Generation: r.data.Generation()}
	for i, rejected := range r.data.Rejected(ctx, ids) {
		if rejected {
			e, _ := r.decode(h, rebuild.AbsentPayload(r.data.State().Rows))
			r.serveBriefly(&reads[places[i]], e, FromFilter, now)
		}
	}
}

// fromLoad waits for loads: through Redis while that works, else this process's own.
func (r *Reader[K, V]) fromLoad(caller context.Context, reads []read[K, V]) {
	stranded := func(rd *read[K, V]) bool {
		return rd.entry == nil && errors.Is(rd.err, redisconn.ErrRedis) && r.loader.CanLoad() && !r.servesWithoutRedis(rd.old.entry)
	}
	if !slices.ContainsFunc(reads, func(rd read[K, V]) bool { return rd.entry == nil }) {
		return
	}
	ctx, cancel := context.WithTimeout(caller, r.loader.Dataset.Timeout)
	defer cancel()
	accept := func(places []int, results []rebuild.Result) {
		now := r.loader.Store.Now()
		for i, result := range results {
			rd := &reads[places[i]]
			if rd.err = result.Err; rd.err == nil {
				r.take(ctx, rd, result.Raw, FromLoad, now)
			}
			rd.err = r.waitError(caller, rd.err)
		}
	}
	for range maxLoads {
		places, wants := pick(reads, (*read[K, V]).open)
		accept(places, r.loader.Await(ctx, queue.Urgent, wants))
	}
	places, wants := pick(reads, stranded)
	for _, i := range places {
		reads[i].alone = true
	}
	accept(places, r.loader.AwaitAlone(ctx, wants))
}

// pick returns the places and wants of the reads that pass a test.
func pick[K comparable, V any](reads []read[K, V], test func(*read[K, V]) bool) (places []int, wants []rebuild.Want) {
	for i := range reads {
		if test(&reads[i]) {
			want := reads[i].want
			want.Value = true
			places, wants = append(places, i), append(wants, want)
		}
	}
	return places, wants
}

// fromLastResort answers a read that failed: with the old value, Fallback or an error.
func (r *Reader[K, V]) fromLastResort(ctx context.Context, rd *read[K, V]) {
	err := classify(cmp.Or(rd.err, codec.ErrDamaged))
	if errors.Is(err, ErrUnavailable) {
		r.loader.Count(dataset.ReadShed, 1)
		if e := rd.old.entry; e != nil {
			rd.answer = answer[V]{e, rd.old.source, true}
			return
		}
		if r.fallback != nil {
			value, fallbackErr := r.fallback(ctx, rd.key)
			if fallbackErr == nil {
				rd.answer = answer[V]{&entry[V]{value: value}, FromFallback, true}
				return
			}
			err = fmt.Errorf("%w; and Fallback: %s", err, fallbackErr.Error())
		}
	}
	err = fmt.Errorf("read %s %q: %w", r.loader.Dataset.Name, rd.want.ID, err)
	rd.answer = answer[V]{entry: &entry[V]{err: err}, source: fromNowhere}
}
