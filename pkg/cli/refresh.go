package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/rebuild"
)

func (a *app) refreshCommand() *cobra.Command {
	var t target
	var wait bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "refresh DATASET [ID...]",
		Short: "Have keys rebuilt, while their old values are still served",
		Long: `Have keys rebuilt, while their old values are still served.

Up to 500 ids go ahead of background work. With --wait, exit 0 means that every
id has a stored load that began after this command did.`,
		Example: `  refresher refresh sku 1001 1002 --wait
  refresher refresh feed eu/de
  refresher refresh sku --file prices.csv --column "Article no."
  psql -Atc 'select id from skus where on_sale' | refresher refresh sku --file -
  refresher refresh sku --all --wait`,
		Args:              needsDataset,
		ValidArgsFunction: a.completeDataset,
	}
	t.addFlags(cmd, "every id that the dataset's keys setting lists")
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
		r, err := a.newRefresh(ctx, t, args)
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

// refresh is one manual refresh.
type refresh struct {
	*bulk
	loader   *rebuild.Loader
	ids      batches
	total    int // zero if unknown
	priority queue.Priority
}

func (a *app) newRefresh(ctx context.Context, t target, args []string) (*refresh, error) {
	def, ids, err := a.resolve(ctx, t, args)
	if err != nil {
		return nil, err
	}
	if t.all && len(def.Key) == 0 {
		t.all, ids = false, []string{""}
	}
	r := &refresh{bulk: a.newBulk(def.Key), ids: inBatches(ids), total: len(ids), priority: rebuild.PriorityOf(len(ids))}
	if t.all {
		if err := r.listAll(ctx, def); err != nil {
			return nil, err
		}
	}
	r.loader, err = a.attachForIDs(ctx, def)
	return r, err
}

func (r *refresh) listAll(ctx context.Context, def definition) error {
	if def.Keys == nil && (def.sql == nil || def.sql.Keys == "") {
		return misuse(fmt.Errorf("--all needs the keys setting of dataset %q, to know its ids", def.Name),
			"add it, as in keys: select id from skus; `refresher invalidate --all` works without")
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
	r.total, r.priority = int(count), rebuild.PriorityOf(int(count))
	return err
}

func (r *refresh) enqueue(ctx context.Context) error {
	done, err := r.each(ctx, r.ids, r.total, func(ctx context.Context, ids []string) error {
		if r.priority == queue.Urgent {
			return r.absorb(r.loader.Refresh(ctx, r.priority, ids))
		}
		// Marking them now would have readers ask for each long before its turn.
		return r.loader.Enqueue(ctx, ids, false, queue.Options{Priority: r.priority, Retries: rebuild.RequestedRetries})
	})
	if err != nil {
		return stoppedAfter(done, err)
	}
	result := struct {
		Dataset    string `json:"dataset"`
		Queued     int    `json:"queued"`
		Refreshers int    `json:"refreshers"`
		failures
	}{r.loader.Dataset.Name, done - r.Failed, r.loader.Data.State().Refreshers, r.failures}
	if result.Refreshers == 0 {
		r.app.warn("%v; the refresh runs when one starts", rebuild.ErrNoRefresher)
	}
	return errors.Join(r.app.print(result, func(w io.Writer) {
		fmt.Fprintf(w, "Queued a refresh of %s of %s.\n", counted(result.Queued, "id"), result.Dataset)
	}), r.err())
}

func (r *refresh) await(ctx context.Context) error {
	result := struct {
		Dataset   string `json:"dataset"`
		Changed   int    `json:"changed"`
		Unchanged int    `json:"unchanged"`
		Absent    int    `json:"absent"`
		failures
	}{Dataset: r.loader.Dataset.Name}
	done, err := r.each(ctx, r.ids, r.total, func(ctx context.Context, ids []string) error {
		outcomes, err := r.loader.Reload(ctx, r.priority, ids)
		if err != nil {
			return err
		}
		for i, outcome := range outcomes {
			count := &result.Unchanged
			switch {
			case errors.Is(outcome.Err, rebuild.ErrNoRefresher), outcome.Err != nil && ctx.Err() != nil:
				return outcome.Err
			case outcome.Err != nil:
				r.fail(ids[i], outcome.Err)
				continue
			case outcome.Absent:
				count = &result.Absent
			case outcome.Changed:
				count = &result.Changed
			}
			r.mu.Lock()
			*count++
			r.mu.Unlock()
		}
		return nil
	})
	if err != nil {
		return stoppedAfter(done, err)
	}
	result.failures = r.failures
	return errors.Join(r.app.print(result, func(w io.Writer) {
		fmt.Fprintf(w, "%s: %d changed, %d unchanged, %d absent, %d failed\n", result.Dataset, result.Changed, result.Unchanged, result.Absent, result.Failed)
	}), r.err())
}
