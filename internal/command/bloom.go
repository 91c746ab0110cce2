package command

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

func (a *app) bloomCommand() *cobra.Command {
	return group("bloom", "Manage the Bloom filters", a.printing(&cobra.Command{
		Use:   "rebuild DATASET",
		Short: "Rebuild a dataset's filter, and return when it is in use",
		Long: `Rebuild a dataset's filter in this process, and return when readers use it. That
needs a running refresher. If the build fails, the old filter stays.`,
		Example:           "  refresher bloom rebuild sku",
		Args:              cobra.MatchAll(needsDataset, cobra.MaximumNArgs(1)),
		ValidArgsFunction: a.completeDataset,
	}, a.rebuildFilter))
}

func (a *app) rebuildFilter(ctx context.Context, args []string) error {
	def, err := a.find(args[0])
	if err != nil {
		return err
	}
	if def.Bloom == nil {
		return misuse(fmt.Errorf("dataset %q has no Bloom filter", def.Name), "set bloom: true on it")
	}
	if _, err := a.bindChecked(ctx, def); err != nil {
		return err
	}
	w, err := a.newWorker(ctx, nil, def)
	if err != nil {
		return err
	}
	bar := startProgress(a.stderr, 0)
	err = w.RebuildFilter(ctx, def.Name)
	if bar.stop(); err != nil {
		return err
	}
	data, err := a.attach(ctx, def)
	if err != nil {
		return err
	}
	filter, err := lookAtFilter(ctx, data)
	if err != nil {
		return err
	}
	return a.print(struct {
		Dataset string       `json:"dataset"`
		Filter  filterStatus `json:"filter"`
	}{def.Name, filter}, func(w io.Writer) { fmt.Fprintf(w, "Rebuilt the filter of %s: %s.\n", def.Name, filter) })
}
