package command

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/command/result"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/report"
)

func (a *app) invalidateCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "invalidate DATASET [ID...]",
		Short: "Stop serving the old values",
		Long: `Stop serving the old values. The next read of each key waits for a load, so
prefer refresh where an old value does no harm.`,
		Example: `  refresher invalidate sku 1001
  refresher invalidate scores --where game=2
  refresher invalidate sku --file recalled.csv
  refresher invalidate sku --all`,
		Args:              needsDataset,
		ValidArgsFunction: a.completeDataset,
	}
	t.addFlags(cmd, "every key, with one write however many there are")
	t.addWhereFlag(cmd)
	return a.printing(cmd, func(ctx context.Context, args []string) error { return a.invalidate(ctx, t, args) })
}

func (a *app) invalidate(ctx context.Context, t target, args []string) error {
	def, ids, err := a.resolve(ctx, t, args)
	if err != nil {
		return err
	}
	data, err := a.attachForIDs(ctx, def)
	if err != nil {
		return err
	}
	if len(data.State.State().Refreshers) == 0 {
		a.warn("%v; readers without a loader get no value until one starts", load.ErrNoRefresher)
	}
	b, done := a.newBulk(def.Key), 0
	if t.all {
		err = data.State.InvalidateAll(ctx)
	} else {
		done, err = b.each(ctx, inBatches(ids), len(ids), func(ctx context.Context, ids []string) error {
			return b.record(data.Changer.Invalidate(ctx, ids))
		})
	}
	if err != nil {
		return exitError{stoppedAfter(done, err), exitFailed, "old values may still be served; run the command again"}
	}
	if t.all {
		countByHand(ctx, data, report.ByHand, 1)
	} else {
		countByHand(ctx, data, report.KeyByHand, done)
	}
	r := result.Invalidated{Dataset: def.Name, All: t.all, Invalidated: done - b.Failed, Failures: b.Failures}
	return errors.Join(a.print(r, func(w io.Writer) {
		what := counted(r.Invalidated, "id")
		if t.all {
			what = "all"
		}
		fmt.Fprintf(w, "Invalidated %s of %s.\n", what, def.Name)
	}), failedError(r.Failures))
}
