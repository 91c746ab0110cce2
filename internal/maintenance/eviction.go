package maintenance

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// sampleSize is about how many keys are compared at a time, and sizeSample how many of them are measured at a time.
	sampleSize = 5000
	sizeSample = 32
	// keyOverhead is what Redis takes for a key beside its name and value.
	keyOverhead = 64
	// newEntry is how long a value is kept for the readers who waited for its load.
	newEntry = 100 * time.Millisecond
)

// eviction is one run of the Evictor on one master.
//
// It uses Redis's own idle time to tell how little a key is read. Reading a header
// resets that time, so it reads the headers of as few keys as it can. Where
// Redis does not tell, it goes by the times in the headers, which are coarser.
type eviction struct {
	*sweep
	removed map[*sweptDataset]int
}

type candidate struct {
	key, id string
	dataset *sweptDataset
	idle    time.Duration // negative if Redis keeps a frequency instead
	expires bool          // as only absent markers and void loads do
	bytes   float64       // once it is measured; zero if it holds no envelope
}

type keySample struct {
	candidates []candidate // our main keys, the least read first
	ourBytes   float64     // an estimate for the whole master
}

// newEviction covers every dataset under the prefix, whoever serves it.
func newEviction(ctx context.Context, process *engine.Process, served []*engine.Dataset) (*eviction, error) {
	names, err := Served(ctx, process.Conn)
	if err != nil {
		return nil, err
	}
	all := slices.Clone(served)
	for _, name := range names {
		if !slices.ContainsFunc(served, func(d *engine.Dataset) bool { return d.State.Name == name }) {
			all = append(all, process.Named(name))
		}
	}
	process.PollAll(ctx, all)
	pass, err := newSweep(ctx, process, slices.DeleteFunc(all, func(d *engine.Dataset) bool { return d.State.PollErr() != nil }))
	return &eviction{pass, map[*sweptDataset]int{}}, err
}

// sample takes the next keys of the master's scan. It measures only a few of
// them, unless those suggest that our entries take under enough bytes: a few
// large values may hold most of the memory.
func (e *eviction) sample(ctx context.Context, master redisconn.Master, cursor *uint64, enough float64) (keySample, error) {
	var s keySample
	scanned := 0
	for wrapped := false; scanned < sampleSize && !wrapped; wrapped = *cursor == 0 {
		keys, next, err := master.ScanPage(ctx, *cursor, "*")
		if err != nil {
			return s, err
		}
		*cursor, scanned = next, scanned+len(keys)
		var page []candidate
		for _, key := range keys {
			if entry, ok := parseEntryKey(e.process.Conn, key); ok && entry.copy == 0 && e.datasets[entry.dataset] != nil {
				page = append(page, candidate{key: key, id: entry.id, dataset: e.datasets[entry.dataset]})
			}
		}
		if err := e.describe(ctx, master, page); err != nil {
			return s, err
		}
		s.candidates = append(s.candidates, page...)
	}
	if len(s.candidates) == 0 {
		return s, nil
	}
	rand.Shuffle(len(s.candidates), func(i, j int) { s.candidates[i], s.candidates[j] = s.candidates[j], s.candidates[i] })
	keys, err := countKeys(ctx, master)
	if err != nil {
		return s, err
	}
	ours := float64(max(keys, int64(scanned))) * float64(len(s.candidates)) / float64(scanned)
	for _, n := range []int{min(sizeSample, len(s.candidates)), len(s.candidates)} {
		total, err := e.measure(ctx, master, s.candidates[:n])
		if err != nil {
			return s, err
		}
		if s.ourBytes = ours * total / float64(n); s.ourBytes >= enough {
			break
		}
	}
	slices.SortStableFunc(s.candidates, func(a, b candidate) int { return cmp.Compare(b.idle, a.idle) })
	return s, nil
}

// measure gives each candidate its size, and returns their sum. A key that only has a name like ours counts as nothing.
func (e *eviction) measure(ctx context.Context, master redisconn.Master, candidates []candidate) (total float64, err error) {
	heads, err := e.process.Store.Peek(ctx, keysOf(candidates))
	if err != nil {
		return 0, err
	}
	sizes, err := askNumbers(ctx, master, len(candidates), func(i int) []any { return []any{"strlen", candidates[i].key} })
	boards := map[*sweptDataset][]*candidate{}
	for i, size := range sizes {
		if c := &candidates[i]; heads[i] != "" {
			c.bytes = float64(size + int64(len(c.key)) + keyOverhead)
			total += c.bytes
			if c.dataset.State.State().Ranking {
				boards[c.dataset] = append(boards[c.dataset], c)
			}
		}
	}
	for d, own := range boards {
		ids := make([]string, len(own))
		for i, c := range own {
			ids[i] = c.id
		}
		weights, err := d.Boards.Weigh(ctx, ids)
		if err != nil {
			return 0, err
		}
		for i, w := range weights {
			own[i].bytes += float64(w.Bytes)
			total += float64(w.Bytes)
		}
	}
	return total, err
}

func keysOf(candidates []candidate) []string {
	keys := make([]string, len(candidates))
	for i, c := range candidates {
		keys[i] = c.key
	}
	return keys
}

// countKeys returns the number of keys on a master.
func countKeys(ctx context.Context, master redisconn.Master) (int64, error) {
	if keys, err := askNumbers(ctx, master, 1, func(int) []any { return []any{"dbsize"} }); err == nil && keys[0] >= 0 {
		return keys[0], nil
	}
	// Without DBSIZE it sums all databases, which errs towards evicting.
	info, err := master.Info(ctx, "keyspace")
	total := int64(0)
	for _, rest := range strings.Split(string(info), ":keys=")[1:] {
		number, _, _ := strings.Cut(rest, ",")
		total += redisconn.ParseInt(number)
	}
	return total, err
}

// describe finds out which keys expire, and how long each has been idle.
func (e *eviction) describe(ctx context.Context, master redisconn.Master, page []candidate) error {
	ask := func(command ...any) (numbers []int64, answered bool) {
		numbers, _ = askNumbers(ctx, master, len(page), func(i int) []any { return append(slices.Clip(command), page[i].key) })
		return numbers, len(numbers) > 0 && slices.Max(numbers) >= 0
	}
	lives, _ := ask("pttl")
	for i, life := range lives {
		page[i].expires = life >= 0
	}
	if seconds, answered := ask("object", "idletime"); answered {
		for i, n := range seconds {
			page[i].idle = time.Duration(n) * time.Second
		}
		return nil
	}
	if frequencies, answered := ask("object", "freq"); answered {
		for i, n := range frequencies {
			page[i].idle = -time.Duration(n + 2)
		}
		return nil
	}
	// Reads keep a value loaded, and extend its retention.
	heads, err := e.process.Store.Peek(ctx, keysOf(page))
	for i, head := range heads {
		h, _ := envelope.ParseHeader(head)
		page[i].idle, page[i].expires = max(e.began.Sub(max(h.Used, h.Loaded)), 0), h.Absent || h.Void
	}
	return err
}

// askNumbers sends n commands to a master. One that Redis refuses gives -1.
func askNumbers(ctx context.Context, master redisconn.Master, n int, command func(i int) []any) ([]int64, error) {
	cmds := make([]*redis.IntCmd, n)
	for i := range cmds {
		cmds[i] = redis.NewIntCmd(ctx, command(i)...)
	}
	return redisconn.Call(ctx, func(ctx context.Context) ([]int64, error) {
		pipe, numbers := master.Client.Pipeline(), make([]int64, n)
		for _, cmd := range cmds {
			_ = pipe.Process(ctx, cmd)
		}
		_, _ = pipe.Exec(ctx) // each command has its own error
		for i, cmd := range cmds {
			if numbers[i] = cmd.Val(); cmd.Err() != nil {
				numbers[i] = -1
			}
		}
		return numbers, ctx.Err()
	})
}

// evictWorthless removes the sample's absent markers and dead entries.
func (e *eviction) evictWorthless(ctx context.Context, s keySample) (int, error) {
	// An entry that InvalidateAll has invalidated has been idle ever since, because a read
	// would have replaced it.
	var suspects []candidate
	for _, c := range s.candidates {
		if at := c.dataset.State.State().InvalidatedAt; c.expires || (at != 0 && (c.idle < 0 || c.idle+time.Second >= e.began.Sub(at))) {
			suspects = append(suspects, c)
		}
	}
	return e.remove(ctx, suspects, func(c candidate, h *envelope.Header) bool {
		return isInvalidated(h, c.dataset.generation, e.began) || (h.Absent && e.mayEvict(c, h))
	})
}

// evictLeastRead removes from the sample's least read quarter, until that makes up the excess bytes.
func (e *eviction) evictLeastRead(ctx context.Context, master redisconn.Master, s keySample, excess float64) (int, error) {
	n, quarter := 0, (len(s.candidates)+3)/4
	for ; n < quarter && excess > 0; n++ {
		if n%sizeSample == 0 {
			if _, err := e.measure(ctx, master, s.candidates[n:min(n+sizeSample, quarter)]); err != nil {
				return 0, err
			}
		}
		excess -= s.candidates[n].bytes
	}
	return e.remove(ctx, s.candidates[:n], e.mayEvict)
}

// mayEvict spares keys that are pinned or hot, or have only just been loaded.
func (e *eviction) mayEvict(c candidate, h *envelope.Header) bool {
	pinned := h.Pinned || (c.dataset.Loader != nil && c.dataset.Loader.Pinned(c.id))
	return !pinned && h.Copies == 0 && !c.dataset.hot[c.id] && e.process.Conn.Clock.Now().Sub(h.Loaded).Abs() > newEntry
}

// remove deletes the candidates that hold an envelope which may go.
func (e *eviction) remove(ctx context.Context, candidates []candidate, mayGo func(candidate, *envelope.Header) bool) (total int, err error) {
	byDataset := map[*sweptDataset][]candidate{}
	for _, c := range candidates {
		byDataset[c.dataset] = append(byDataset[c.dataset], c)
	}
	for d, own := range byDataset {
		keys := keysOf(own)
		heads, err := e.process.Store.Peek(ctx, keys)
		if err != nil {
			return total, err
		}
		var doomed, doomedHeads, gone []string
		markers := map[string]envelope.Header{}
		for i, head := range heads {
			h, err := envelope.ParseHeader(head)
			if err != nil || !mayGo(own[i], &h) {
				continue
			}
			doomed, doomedHeads, gone = append(doomed, keys[i]), append(doomedHeads, head), append(gone, own[i].id)
			if h.Absent {
				markers[own[i].id] = h
			}
		}
		n, err := e.process.Store.Remove(ctx, doomed, doomedHeads)
		if total += n; n > 0 {
			e.removed[d] += n
			// On a cluster other masters may be down. The markers' charge then runs out, and the indexer prunes later.
			_ = d.Entries.RefundMarkers(ctx, markers, d.State.State().Ranking)
			_ = d.forgetEvicted(ctx, gone)
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// forgetEvicted is forget for ids that local caches may still hold. Those that leave the
// index of keys are invalidated first, since no commit would be announced for them afterwards.
func (d *sweptDataset) forgetEvicted(ctx context.Context, ids []string) error {
	if d.State.State().Index != "" {
		if _, err := d.Entries.Mark(ctx, store.Invalidate(), ids, nil); err != nil {
			return err
		}
	}
	return d.forget(ctx, ids)
}

// report shows the eviction in the log, the metrics and each dataset's state.
func (e *eviction) report(ctx context.Context, master redisconn.Master) {
	for d, n := range e.removed {
		d.Reporter.Count(dataset.KeyEvicted, n)
		d.Reporter.Log.Warn("Redis is near maxmemory, so dead and little read keys were removed", "node", master.Address, "keys", n)
		_ = d.State.Finish(ctx, fleet.Evict, e.began) // it is only for status
	}
}
