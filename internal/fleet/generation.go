package fleet

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// generation is an envelope.Generation with the last marks that commits have made of the whole dataset.
type generation struct {
	envelope.Generation
	text    string // the changes as generation.lua lists them
	changes []change
}

// change says that the values from before a generation were last known to be right at a time.
type change struct {
	generation uint32
	rightAt    envelope.Time
}

// Generation returns the generation that this process believes to be current. While it
// is unsure, that is a random one, so every envelope reads as invalidated.
func (d *Dataset) Generation() envelope.Generation { return d.generation.Load().Generation }

// GenerationRead reads the generation as one step of a larger round trip.
type GenerationRead struct {
	Step    *redisconn.Step
	dataset *Dataset
	ticket  uint64
}

// Snapshot is what a load must know before its query, all as of one moment.
type Snapshot struct {
	Generation envelope.Generation
	Index      string // as in State
	Outdated   bool   // this process must not store its load
	// RebuildsFrom is as in State.
	RebuildsFrom envelope.Time
}

// ReadGeneration returns a read of the generation. Run its Step and then call Result.
// The round trip must also hold a write, so that it goes to the master.
func (d *Dataset) ReadGeneration() GenerationRead {
	read := []any{"hmget", d.stateKey, "generation", "stale", "index", "definition", "origin", "changes", "rebuilds_from"}
	return GenerationRead{&redisconn.Step{Command: read}, d, d.ticket()}
}

// Result returns the generation that Redis has, and the rest of the state that a load needs.
func (r GenerationRead) Result(ctx context.Context) (Snapshot, error) {
	d, fields := r.dataset, r.Step.Replies
	g := envelope.Generation{Current: uint32(redisconn.ParseInt(fields[0])), Stale: uint32(redisconn.ParseInt(fields[1]))}
	role := d.role.Load()
	if g.Current != 0 && d.sawGeneration(g, fields[5], r.ticket) && !role.isOutdated(Definition(fields[3]), fields[4]) {
		return Snapshot{Generation: g, Index: fields[2], RebuildsFrom: envelope.Time(redisconn.ParseInt(fields[6]))}, nil
	}
	// A poll gives a flushed dataset its generation, repeats an InvalidateAll that
	// failed, and lets this process's definition take over if it may.
	state, err := d.Poll(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	return Snapshot{state.Generation, state.Index, role.isOutdated(state.Definition, state.origin), state.RebuildsFrom}, nil
}

// InvalidateAll is InvalidateValues, and also removes the filter, since the change may have added rows.
func (d *Dataset) InvalidateAll(ctx context.Context) error {
	filterErr := d.removeFilter(ctx)
	return cmp.Or(d.InvalidateValues(ctx), filterErr)
}

// InvalidateValues invalidates every envelope at once. If Redis fails, this
// process stops serving them anyway, and tries again when Redis is back.
func (d *Dataset) InvalidateValues(ctx context.Context) error {
	_, err := d.markAll(ctx, "invalidate")
	d.mu.Lock()
	if err != nil {
		d.failedInvalidations++
	}
	d.doubtGeneration()
	d.mu.Unlock()
	if err == nil {
		_, _ = d.Poll(ctx) // or the next read learns the new generation
	}
	return err
}

func (d *Dataset) retryInvalidateAll(ctx context.Context) error {
	d.mu.Lock()
	failed := d.failedInvalidations
	d.mu.Unlock()
	if failed == 0 {
		return nil
	}
	if _, err := d.markAll(ctx, "invalidate"); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failedInvalidations == failed {
		d.failedInvalidations, d.generationTicket = 0, d.tickets
	}
	return nil
}

// MarkStale makes every value stale at once, and invalidates every absent marker. A dataset
// is marked at most once a second, or four times in each MaxLag. A mark that must wait is recorded
// in Redis before MarkStale returns, and any process's poll applies it when it is due.
func (d *Dataset) MarkStale(ctx context.Context) error { return d.markSoon(ctx, "stale") }

// MarkChanged is MarkStale for a watched commit. It also records that the values which have no
// earlier such mark were right at a time. Zero stands for the start of each one's load.
func (d *Dataset) MarkChanged(ctx context.Context, rightAt envelope.Time) error {
	return d.markSoon(ctx, strconv.FormatInt(int64(rightAt), 10))
}

func (d *Dataset) markSoon(ctx context.Context, mark string) error {
	delay, err := d.markAll(ctx, mark)
	if tasks := d.member.conn.Tasks; err == nil && delay > 0 && !d.markAwaited.Swap(true) {
		tasks.Go(func() {
			background.Sleep(tasks.Context(), delay)
			d.markAwaited.Store(false)
			_, _ = d.Poll(tasks.Context())
		})
	}
	return err
}

// MarkStaleAndWait is like MarkStale, but returns when the mark has taken effect, in
// Redis and in this process. That takes at most a second. It also removes the filter, as InvalidateAll does.
func (d *Dataset) MarkStaleAndWait(ctx context.Context) error {
	filterErr := d.removeFilter(ctx)
	delay, err := d.markAll(ctx, "stale")
	if err != nil {
		return err
	}
	if delay > 0 && !background.Sleep(ctx, delay+time.Millisecond) {
		return ctx.Err()
	}
	_, err = d.Poll(ctx) // which applies the mark, if no other poll has
	return cmp.Or(err, filterErr)
}

// markAll runs mark_all.lua, and returns how long the mark must wait.
func (d *Dataset) markAll(ctx context.Context, mark string) (time.Duration, error) {
	script := d.member.conn.Script(luaFiles, "announce", "generation", "mark_all")
	reply, err := d.member.conn.Eval(ctx, script.Once([]string{d.stateKey}, randomGeneration(), mark))
	if err != nil {
		return 0, err
	}
	return time.Duration(redisconn.ParseInt(reply[0])) * time.Microsecond, nil
}

// sawGeneration takes the generation from a read of the state, unless that was
// overtaken. It reports false if Redis still lacks an InvalidateAll of this process.
func (d *Dataset) sawGeneration(g envelope.Generation, changes string, ticket uint64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failedInvalidations > 0 {
		return false
	}
	if ticket > d.generationTicket {
		d.generationTicket = ticket
		d.setGeneration(g, changes)
	}
	return true
}

// hearGeneration acts on an announcement. Two may cross on their way. Marks
// can be put in order, but after an invalidation only a poll can tell.
func (d *Dataset) hearGeneration(announced envelope.Generation, changes string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch known := d.Generation(); {
	case known.Includes(announced.Current):
	case announced.Includes(known.Current):
		d.generationTicket = d.tickets
		d.setGeneration(announced, cmp.Or(changes, d.generation.Load().text))
	default:
		d.doubtGeneration()
		d.member.conn.Tasks.Go(func() { _, _ = d.Poll(d.member.conn.Tasks.Context()) })
	}
}

// doubtGeneration distrusts every envelope until the state has been read again. It needs d.mu.
func (d *Dataset) doubtGeneration() {
	d.generationTicket = d.tickets
	d.setGeneration(envelope.Generation{Current: randomGeneration()}, "")
}

// setGeneration needs d.mu.
func (d *Dataset) setGeneration(g envelope.Generation, changes string) {
	if known := d.generation.Load(); known.Generation == g && known.text == changes {
		return
	}
	next := &generation{Generation: g, text: changes}
	for entry := range strings.FieldsSeq(changes) {
		begun, rightAt, _ := strings.Cut(entry, ":")
		next.changes = append(next.changes, change{uint32(redisconn.ParseInt(begun)), envelope.Time(redisconn.ParseInt(rightAt))})
	}
	d.generation.Store(next)
	d.topic.Reset()
}
