package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/command/result"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/report"
)

func (a *app) refreshCommand() *cobra.Command {
	var t target
	var wait bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "refresh DATASET [ID...]",
		Short: "Load keys again, while their old values are still served",
		Long: `Load keys again, while their old values are still served.

Up to 500 ids go ahead of background work. With --wait, exit 0 means that every
id has been loaded and stored since this command began.`,
		Example: `  refresher refresh sku 1001 1002 --wait
  refresher refresh feed eu/de
  refresher refresh scores --where game=2
  refresher refresh sku --file prices.csv --column "Article no."
  psql -Atc 'select id from skus where on_sale' | refresher refresh sku --file -
  refresher refresh sku --all --wait`,
		Args:              needsDataset,
		ValidArgsFunction: a.completeDataset,
	}
	t.addFlags(cmd, "every key: all turn stale at once, and those that the keys setting lists are loaded again")
	t.addWhereFlag(cmd)
	cmd.Flags().BoolVarP(&wait, "wait", "w", false, "return when the new values are stored, and count what changed")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "fail after this long, as in 30s; what is queued by then still runs")
	return a.printing(cmd, func(ctx context.Context, args []string) error {
		if timeout < 0 {
			return misuse(errors.New("--timeout is negative"), "")
		} else if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		r, err := a.newRefresh(ctx, t, args, wait)
		if err == nil && wait {
			err = r.await(ctx)
		} else if err == nil {
			err = r.enqueue(ctx)
		}
		if errors.Is(err, context.DeadlineExceeded) && timeout > 0 {
			return exitError{fmt.Errorf("not done within the --timeout of %v: %w", timeout, err), exitFailed, "`refresher status` shows the backlog"}
		}
		return err
	})
}

// manualRefresh is one run of the refresh command.
type manualRefresh struct {
	*bulk
	data     *engine.Dataset
	ids      batches
	total    int // zero if unknown
	priority queue.Priority
	all      bool
}

func (a *app) newRefresh(ctx context.Context, t target, args []string, wait bool) (*manualRefresh, error) {
	def, ids, err := a.resolve(ctx, t, args)
	if err != nil {
		return nil, err
	}
	if t.all && len(def.Key) == 0 {
		t.all, ids = false, []string{""}
	}
	r := &manualRefresh{bulk: a.newBulk(def.Key), ids: inBatches(ids), total: len(ids), priority: engine.PriorityOf(len(ids))}
	if r.all = t.all; t.all && (wait || def.listsKeys()) {
		if err := r.listAll(ctx, def); err != nil {
			return nil, err
		}
	}
	if r.data, err = a.attachForIDs(ctx, def); err != nil || !r.all {
		return r, err
	}
	// This also covers the cached keys that the keys setting no longer lists.
	if err := r.data.State.MarkStaleAndWait(ctx); err != nil {
		return nil, exitError{err, exitFailed, "no key has been queued; run the command again"}
	}
	countByHand(ctx, r.data, report.ByHand, 1)
	return r, nil
}

func (r *manualRefresh) listAll(ctx context.Context, def definition) error {
	if !def.listsKeys() {
		return misuse(fmt.Errorf("--all with --wait needs the keys setting of dataset %q, to know its ids", def.Name),
			"add it, as in keys: select id from skus; or leave out --wait")
	}
	ds, err := r.app.bindChecked(ctx, def)
	if err != nil {
		return err
	}
	r.ids, r.priority = ds.KeyBatches(ctx), queue.Background
	if ds.Count == nil {
		return nil
	}
	count, err := ds.Count(ctx)
	r.total, r.priority = int(count), engine.PriorityOf(int(count))
	return err
}

// countKeys counts the ids that were named. Those of --all have been counted, as one mark of the whole dataset.
func (r *manualRefresh) countKeys(ctx context.Context, n int) {
	if !r.all {
		countByHand(ctx, r.data, report.KeyByHand, n)
	}
}

func (r *manualRefresh) enqueue(ctx context.Context) error {
	done, err := r.each(ctx, r.ids, r.total, func(ctx context.Context, ids []string) error {
		if r.priority == queue.Urgent {
			return r.record(r.data.Refresh(ctx, r.priority, ids))
		}
		// Marking them now would have readers ask for each long before its turn.
		return r.data.Loader.Enqueue(ctx, ids, false, queue.Options{Priority: r.priority, Retries: engine.RequestedRetries})
	})
	if err != nil {
		return stoppedAfter(done, err)
	}
	r.countKeys(ctx, done)
	queued := result.Queued{Dataset: r.data.Def.Name, Queued: done - r.Failed, Refreshers: len(r.data.State.State().Refreshers), Failures: r.Failures}
	if queued.Refreshers == 0 {
		r.app.warn("%v; the refresh runs when one starts", load.ErrNoRefresher)
	}
	return errors.Join(r.app.print(queued, func(w io.Writer) {
		if r.all {
			fmt.Fprintf(w, "Marked all of %s as stale.\n", queued.Dataset)
		}
		if !r.all || queued.Queued > 0 {
			fmt.Fprintf(w, "Queued a refresh of %s of %s.\n", counted(queued.Queued, "id"), queued.Dataset)
		}
	}), failedError(r.Failures))
}

func (r *manualRefresh) await(ctx context.Context) error {
	reloaded := result.Reloaded{Dataset: r.data.Def.Name}
	done, err := r.each(ctx, r.ids, r.total, func(ctx context.Context, ids []string) error {
		outcomes, err := r.data.Reload(ctx, r.priority, ids)
		if err != nil {
			return err
		}
		for i, outcome := range outcomes {
			switch {
			case errors.Is(outcome.Err, load.ErrNoRefresher), outcome.Err != nil && ctx.Err() != nil:
				return outcome.Err
			case outcome.Err != nil:
				r.fail(ids[i], outcome.Err)
			default:
				r.mu.Lock()
				reloaded.Count(outcome)
				r.mu.Unlock()
			}
		}
		return nil
	})
	if err != nil {
		return stoppedAfter(done, err)
	}
	r.countKeys(ctx, done)
	reloaded.Failures = r.Failures
	return errors.Join(r.app.print(reloaded, func(w io.Writer) {
		fmt.Fprintf(w, "%s: %d changed, %d unchanged, %d absent, %d failed\n", reloaded.Dataset, reloaded.Changed, reloaded.Unchanged, reloaded.Absent, reloaded.Failed)
	}), failedError(r.Failures))
}
