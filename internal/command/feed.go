package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	changefeed "github.com/everwarm/everwarm/internal/feed"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

func (a *app) feedCommand() *cobra.Command {
	return group("feed", "Manage the change feed's triggers",
		a.printing(&cobra.Command{
			Use:     "install",
			Short:   "Make the triggers match each dataset's watch",
			Long:    "Make the triggers match each dataset's watch, in one transaction. It is safe to repeat.",
			Example: "  DATABASE_URL=postgres://owner@localhost/shop refresher feed install",
			Args:    cobra.NoArgs,
		}, a.installFeed),
		a.printing(&cobra.Command{
			Use:     "uninstall [DATASET]",
			Short:   "Remove this deployment's triggers and outbox, or one dataset's triggers",
			Example: "  refresher feed uninstall\n  refresher feed uninstall old_sku",
			Args:    cobra.MaximumNArgs(1),
		}, a.uninstallFeed),
		a.printing(&cobra.Command{
			Use:   "sql",
			Short: "Print the SQL that install would run, for a migration tool",
			Long: `Print the SQL that install would run. As it is, it works as a migration in goose,
golang-migrate and psql, on any database that has the same tables.`,
			Example: "  refresher feed sql > migrations/0042_everwarm.sql      # goose\n" +
				"  refresher feed sql > migrations/0042_everwarm.up.sql   # golang-migrate\n" +
				"  refresher feed sql | psql --set=ON_ERROR_STOP=1 \"$DATABASE_URL\"",
			Args: cobra.NoArgs,
		}, a.printFeedSQL),
	)
}

// feedResult names the deployment, and the datasets that now have triggers.
type feedResult struct {
	Deployment string   `json:"deployment"`
	Datasets   []string `json:"datasets"`
}

func (a *app) newFeedResult() feedResult {
	return feedResult{cmp.Or(a.file.Deployment, "default"), []string{}}
}

// feedDatasets returns every dataset: one that has lost its watch must lose its triggers.
func (a *app) feedDatasets() []*spec.Dataset {
	datasets := make([]*spec.Dataset, len(a.datasets))
	for i, def := range a.datasets {
		datasets[i] = def.Dataset
	}
	return datasets
}

// locateRefusal turns an error that says why a dataset cannot be watched into one that gives its line.
func (a *app) locateRefusal(err error) error {
	_, refused := errors.AsType[*setting.Error](err)
	failed, named := errors.AsType[*changefeed.DatasetError](err)
	if !refused || !named {
		return err
	}
	for _, def := range a.datasets {
		if def.Name == failed.Dataset {
			err = a.locate(def, err)
		}
	}
	return misuse(err, "")
}

func (a *app) installFeed(ctx context.Context, _ []string) error {
	if !slices.ContainsFunc(a.datasets, definition.Watched) {
		return misuse(fmt.Errorf("no dataset in %s has a watch, so there is nothing to install", a.path),
			"add watch: true to one; `refresher feed uninstall` removes old triggers")
	}
	feed, err := a.openFeed(ctx)
	if err != nil {
		return err
	}
	if err := feed.Install(ctx, a.feedDatasets()); err != nil {
		return a.locateRefusal(err)
	}
	result := a.newFeedResult()
	for _, def := range a.datasets {
		if def.Watched() {
			result.Datasets = append(result.Datasets, def.Name)
		}
	}
	return a.print(result, func(w io.Writer) {
		fmt.Fprintf(w, "The change feed %q is installed for %s.\n", result.Deployment, strings.Join(result.Datasets, ", "))
	})
}

func (a *app) uninstallFeed(ctx context.Context, args []string) error {
	feed, err := a.openFeed(ctx)
	if err != nil {
		return err
	}
	if len(args) > 0 {
		return a.uninstallDataset(ctx, feed, args[0])
	}
	if err := feed.Uninstall(ctx); err != nil {
		return err
	}
	result := a.newFeedResult()
	return a.print(result, func(w io.Writer) { fmt.Fprintf(w, "The change feed %q is removed.\n", result.Deployment) })
}

// uninstallDataset removes the triggers of one dataset, which need not be in the file.
func (a *app) uninstallDataset(ctx context.Context, feed *changefeed.Feed, name string) error {
	err := feed.UninstallDataset(ctx, name)
	if _, unknown := errors.AsType[*setting.Error](err); unknown {
		return misuse(err, "")
	} else if err != nil {
		return err
	}
	result := a.newFeedResult()
	if result.Datasets, err = feed.Installed(ctx); err != nil {
		return err
	}
	return a.print(result, func(w io.Writer) { fmt.Fprintf(w, "The triggers of %s are removed.\n", name) })
}

func (a *app) printFeedSQL(ctx context.Context, _ []string) error {
	feed, err := a.openFeed(ctx)
	if err != nil {
		return err
	}
	sql, err := feed.SQL(ctx, a.feedDatasets())
	if err != nil {
		return a.locateRefusal(err)
	}
	if a.json {
		return writeJSON(a.stdout, map[string]string{"sql": sql})
	}
	_, err = io.WriteString(a.stdout, sql)
	return err
}
