package consistency

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// These tests stage races that random faults seldom hit.

// slowRow is key 1's version, or 0 for no row. Its first load is held after it has read the row.
type slowRow struct {
	version       atomic.Uint32
	loads         atomic.Int32
	read, release chan struct{}
}

func newSlowRow() *slowRow {
	s := &slowRow{read: make(chan struct{}), release: make(chan struct{})}
	s.version.Store(1)
	return s
}

func (s *slowRow) def() dataset.Def[int, uint32] {
	return dataset.Def[int, uint32]{Name: "slow", Timeout: time.Minute, Load: func(ctx context.Context, _ []int) (map[int]uint32, error) {
		rows := map[int]uint32{}
		if version := s.version.Load(); version != 0 {
			rows[1] = version
		}
		if s.loads.Add(1) == 1 {
			close(s.read)
			select {
			case <-s.release:
			case <-ctx.Done():
			}
		}
		return rows, nil
	}}
}

// hold starts a read that waits for the held load. finish lets both end.
func (s *slowRow) hold(t *testing.T, r *reader.Reader[int, uint32]) (finish func()) {
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = r.Get(t.Context(), 1) }) // it may see either version
	<-s.read
	return func() {
		close(s.release)
		reading.Wait()
	}
}

func newReader(t *testing.T, rdb redis.UniversalClient, cfg reader.Config, def dataset.Def[int, uint32]) *reader.Reader[int, uint32] {
	client, err := reader.New(rdb, cfg)
	must(err)
	t.Cleanup(func() { client.Close() })
	r, err := reader.For(client, def)
	must(err)
	return r
}

// failingReads fails MGET while it is set.
type failingReads struct {
	scriptHook
	atomic.Bool
}

func (f *failingReads) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if f.Load() && cmd.Name() == "mget" {
			return errors.New("connection lost")
		}
		return next(ctx, cmd)
	}
}

func (f *failingReads) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestSlowLoadDoesNotReplaceALoneOne(t *testing.T) {
	rdb, source, failing := sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), newSlowRow(), new(failingReads)
	rdb.AddHook(failing)
	r := newReader(t, rdb, reader.Config{}, source.def())
	finish := source.hold(t, r)

	source.version.Store(2)
	failing.Store(true)
	if got, err := r.Get(t.Context(), 1); got != 2 {
		t.Fatalf("without Redis, got version %d, %v; want 2", got, err)
	}
	failing.Store(false)
	finish()
	if got, err := r.Get(t.Context(), 1); got != 2 {
		t.Errorf("after version 2, got version %d, %v", got, err)
	}
}

func TestSlowLoadDoesNotBringBackARowThatTheFilterDenied(t *testing.T) {
	rdb, source := sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{})), newSlowRow()
	def := source.def()
	def.Bloom = &dataset.Bloom{WritesAnnounced: true}
	var scans atomic.Int32 // of the table without the row
	def.Keys = func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			if source.version.Load() != 0 {
				yield(1, nil)
			} else {
				scans.Add(1)
			}
		}
	}
	w, err := worker.New(rdb, worker.Config{})
	must(err)
	must(w.Add(def))
	var running sync.WaitGroup
	running.Go(func() { must(w.Run(t.Context())) })
	t.Cleanup(running.Wait)
	must(w.RebuildFilter(t.Context(), def.Name))
	r := newReader(t, rdb, reader.Config{DisableLocal: true}, def)
	finish := source.hold(t, r)

	source.version.Store(0)
	must(r.Refresh(t.Context(), 1))
	built := make(chan error, 1)
	go func() { built <- w.RebuildFilter(t.Context(), def.Name) }()
	sandboxtest.Eventually(t, "the build to count and scan", func() bool { return scans.Load() >= 2 })
	// The held load will store the row, so until then the filter must not deny it.
	for range 3 {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		got, err := r.Get(ctx, 1)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || len(built) > 0 {
			t.Fatalf("while the load is held, got version %d, %v, and %d builds", got, err, len(built))
		}
	}
	finish()
	must(<-built)
	sandboxtest.Eventually(t, "the row to be gone", func() bool {
		_, err := r.Get(t.Context(), 1)
		return errors.Is(err, reader.ErrNotFound)
	})
}
