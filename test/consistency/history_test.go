package consistency

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sort"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/everwarm/everwarm/pkg/reader"
)

// instant is a time on the machine's monotonic clock, which all processes share.
type instant = time.Duration

func now() instant {
	var t unix.Timespec
	must(unix.ClockGettime(unix.CLOCK_MONOTONIC, &t))
	return time.Duration(t.Nano()).Truncate(time.Microsecond)
}

type span struct{ start, end instant }

func (s span) length() time.Duration { return s.end - s.start }

func (s span) overlaps(other span) bool { return s.start <= other.end && other.start <= s.end }

// periods are spans. Once they are merged, they are in order and none overlaps another.
type periods []span

func (ps periods) merged() (merged periods) {
	slices.SortFunc(ps, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, s := range ps {
		if last := len(merged) - 1; last >= 0 && merged[last].overlaps(s) {
			merged[last].end = max(merged[last].end, s.end)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// overlaps needs merged periods.
func (ps periods) overlaps(s span) bool {
	i := sort.Search(len(ps), func(i int) bool { return ps[i].end >= s.start })
	return i < len(ps) && ps[i].overlaps(s)
}

type kind uint8

const (
	// The outcomes of a read.
	found kind = iota
	notFound
	unavailable
	gaveUp // the caller's own deadline passed
	broken // any other error, or an answer that contradicts itself

	written   // the version is about to be committed
	committed // from then until the commit had finished

	// A call that announced a committed version, and succeeded.
	invalidated
	awaited
	refreshed
	invalidatedAll
	fed // from the commit until the outbox no longer held it

	markedWhole // a refresher marked the dataset whose first key this is
	loaded      // version holds the microseconds since the lease was asked for, or 0 without one
	sampled     // version holds the live heap in KB, and key the goroutines
)

func (k kind) String() string {
	return [...]string{
		"value", "not found", "unavailable", "deadline", "wrong error or answer", "write", "commit",
		"Invalidate", "RefreshAndWait", "Refresh", "InvalidateAll", "watched commit", "mark of a dataset", "load", "sample",
	}[k]
}

type event struct {
	span
	key, version uint32
	kind         kind
	source       reader.Source
	stale        bool
	latest       bool // the read had a context from reader.Latest, and starts with that call
	hurried      bool // the caller's deadline had passed when the read ended
	shape        uint8
}

// inBatch is the source of what GetMany returns, which tells neither its source
// nor its age. Such a read counts as stale.
const inBatch = reader.FromFallback

func (e event) answered() bool { return e.kind <= notFound }

const eventSize = 23

func (e event) appendTo(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, uint64(e.start))
	for _, n := range [...]uint32{uint32(e.length().Microseconds()), e.key, e.version} {
		b = binary.LittleEndian.AppendUint32(b, n)
	}
	var flags byte
	for i, set := range [...]bool{e.stale, e.latest, e.hurried} {
		if set {
			flags |= 1 << i
		}
	}
	return append(b, byte(e.kind)|byte(e.source)<<4, flags, e.shape)
}

// readEvents ignores a last event that a kill cut short.
func readEvents(path string) []event {
	data, err := os.ReadFile(path)
	must(err)
	events := make([]event, 0, len(data)/eventSize)
	for b := range slices.Chunk(data[:cap(events)*eventSize], eventSize) {
		word := func(at int) uint32 { return binary.LittleEndian.Uint32(b[at:]) }
		start := instant(binary.LittleEndian.Uint64(b))
		events = append(events, event{
			span: span{start, start + instant(word(8))*time.Microsecond}, key: word(12), version: word(16),
			kind: kind(b[20] & 15), source: reader.Source(b[20] >> 4),
			stale: b[21]&1 != 0, latest: b[21]&2 != 0, hurried: b[21]&4 != 0, shape: b[22],
		})
	}
	return events
}

// journal writes one process's history. A kill may lose its last reads, but no other event.
type journal struct {
	events, readsFile *os.File

	mu    sync.Mutex
	reads *bufio.Writer
}

func openJournal(path string) *journal {
	open := func(suffix string) *os.File {
		f, err := os.OpenFile(path+suffix, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
		must(err)
		return f
	}
	j := &journal{events: open(".events"), readsFile: open(".reads")}
	j.reads = bufio.NewWriterSize(j.readsFile, 16<<10)
	return j
}

func (j *journal) record(events ...event) {
	var b []byte
	for _, e := range events {
		b = e.appendTo(b)
	}
	_, err := j.events.Write(b)
	must(err)
}

func (j *journal) recordRead(e event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, err := j.reads.Write(e.appendTo(j.reads.AvailableBuffer()))
	must(err)
}

func (j *journal) flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	must(j.reads.Flush())
}

func (j *journal) Close() error { return errors.Join(j.events.Close(), j.readsFile.Close()) }

// history is all that happened in a run.
type history struct {
	table     table
	ttl       time.Duration
	processes []process
	faults    []fault
}

// process is one life of a member.
type process struct {
	member
	shape  uint8
	events []event
	reads  func() []event // loaded on demand, so that only one process's are in memory
}

// fault is one injected fault, and what it may disturb.
type fault struct {
	span
	name    string
	victim  string // the member that it hit; empty for all
	effects effect

	// For a failover: the old master died at killed, and held these keys.
	killed instant
	keys   map[uint32]bool

	// For a rollout: the first refresher with this shape was ready at tookOver.
	shape    uint8
	tookOver instant
}

type effect uint8

const (
	noRedis    effect = 1 << iota // the victim cannot rely on reaching Redis
	silenced                      // the victim hears nothing at all from Redis
	noPostgres                    // loads fail
	wiped                         // Redis lost all its keys
)

func (f fault) hits(name string, effects effect) bool {
	return f.effects&effects != 0 && (f.victim == "" || f.victim == name)
}

// must is for failures of the harness itself, in any process or goroutine.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
