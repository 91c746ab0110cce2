package command

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/command/result"
	"github.com/everwarm/everwarm/internal/store"
)

// batchesAtOnce keeps the fleet busy, and this process's memory small.
const batchesAtOnce = 12

// bulk is a command's work on many ids.
type bulk struct {
	app    *app
	key    cachekey.Shape
	atOnce int // batches

	mu sync.Mutex // also guards the command's own counts
	result.Failures
	bar *progress
}

func (a *app) newBulk(key cachekey.Shape) *bulk {
	return &bulk{app: a, key: key, atOnce: batchesAtOnce, Failures: result.NoFailures()}
}

// each runs work on a few batches at once, until one fails, and returns how
// many ids it finished. total is for the progress bar, and zero if unknown.
func (b *bulk) each(ctx context.Context, ids batches, total int, work func(context.Context, []string) error) (done int, err error) {
	b.bar = startProgress(b.app.stderr, total)
	defer b.bar.stop()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(b.atOnce)
	for batch, err := range ids {
		if err != nil || ctx.Err() != nil {
			group.Go(func() error { return cmp.Or(err, ctx.Err()) })
			break
		}
		group.Go(func() error {
			err := work(ctx, batch)
			if err == nil {
				b.bar.add(len(batch))
			}
			return err
		})
	}
	err = group.Wait()
	return b.bar.count(), err
}

// fail records a failed id, and names it on stderr at once, since there may be too many to keep.
func (b *bulk) fail(id string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := result.Failure{ID: b.key.Format(id), Error: err.Error()}
	b.Add(f)
	b.bar.interrupt(func() {
		if b.app.json {
			_ = writeJSON(b.app.stderr, f)
		} else {
			fmt.Fprintf(b.app.stderr, "failed %s: %s\n", shown(f.ID), f.Error)
		}
	})
}

// record notes the ids that a change could not mark, and passes its error on.
func (b *bulk) record(marked []store.Marked, err error) error {
	for _, m := range marked {
		if m.Err != nil {
			b.fail(m.ID, m.Err)
		}
	}
	return err
}

// failedError returns the command's error if any id failed.
func failedError(f result.Failures) error {
	if f.Failed == 0 {
		return nil
	}
	return fmt.Errorf("%s failed", counted(f.Failed, "id"))
}

// stoppedAfter says how far a command got before an error.
func stoppedAfter(done int, err error) error {
	if done == 0 {
		return err
	}
	return stoppedError{done, err}
}

type stoppedError struct {
	done  int
	cause error
}

func (e stoppedError) Error() string {
	return fmt.Sprintf("stopped after %s: %v", counted(e.done, "id"), e.cause)
}

func (e stoppedError) Unwrap() error { return e.cause }
