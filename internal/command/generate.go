package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/command/config"
	"github.com/everwarm/everwarm/internal/command/generate"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// generateFlags are the flags of the generate command.
type generateFlags struct {
	out, packageName string
	check            bool
}

func (a *app) generateCommand() *cobra.Command {
	var flags generateFlags
	cmd := &cobra.Command{
		Use:   "generate --out FILE",
		Short: "Write the Go types and constructors of the file's datasets",
		Long: `Write a Go file with each dataset's key type, value type and typed constructor.
A column that may be NULL gets a type that can hold it.

It needs Postgres and no Redis. It runs no query of a dataset, and changes nothing
in the database.`,
		Example: `  refresher generate --out cache/datasets.go
  refresher generate --out cache/datasets.go --check`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.validate(); err != nil {
				return err
			}
			a.began = true
			return a.generateFile(cmd.Context(), flags)
		},
	}
	cmd.Flags().StringVar(&flags.out, "out", "", "the Go `file` to write")
	cmd.Flags().StringVar(&flags.packageName, "package", "", "the package's `name` (default: that of the folder's other Go files, or the folder's)")
	cmd.Flags().BoolVar(&flags.check, "check", false, "write nothing, and exit with 4 if the file is out of date")
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	_ = cmd.MarkFlagFilename("out", "go") // the flag exists
	return cmd
}

func (f generateFlags) validate() error {
	switch {
	case filepath.Ext(f.out) != ".go":
		return errors.New("name the Go file to write, as in --out cache/datasets.go")
	case f.packageName != "" && !generate.IsPackageName(f.packageName):
		return fmt.Errorf("--package: %.80q cannot name a Go package", f.packageName)
	}
	return nil
}

func (a *app) generateFile(ctx context.Context, flags generateFlags) error {
	file, err := generate.Open(flags.out)
	if errors.Is(err, generate.ErrForeign) {
		return misuse(err, "name another file with --out, or delete this one")
	} else if err != nil {
		return misuse(err, "")
	}
	if flags.packageName == "" {
		if flags.packageName, err = generate.PackageOf(flags.out); err != nil {
			return err
		}
	}
	datasets, err := a.describeDatasets(ctx)
	if err != nil {
		return err
	}
	source, err := generate.Source(flags.packageName, datasets)
	if err != nil {
		return err
	}
	outdated := !file.Holds(source)
	const remedy = "run the command again without --check"
	switch {
	case flags.check && !file.Exists():
		return exitError{fmt.Errorf("%s does not exist", flags.out), exitUnsound, remedy}
	case flags.check && outdated:
		return exitError{fmt.Errorf("%s is out of date", flags.out), exitUnsound, remedy}
	case outdated:
		if err := file.Write(source); err != nil {
			return err
		}
	}
	return a.printGenerated(flags.out, datasets, outdated)
}

// describeDatasets reads the YAML file, and has Postgres describe its queries. Datasets from Go already have types.
func (a *app) describeDatasets(ctx context.Context) (datasets []generate.Dataset, err error) {
	a.file, err = config.LoadQueries(a.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, misuse(err, "name the configuration file with -c FILE")
	case err != nil:
		return nil, misuse(err, "")
	case len(a.file.Datasets) == 0:
		return nil, misuse(fmt.Errorf("%s defines no dataset", a.path), "add one under datasets:")
	}
	if err := a.openPostgres(ctx); err != nil {
		return nil, err
	}
	for _, d := range a.file.Datasets {
		description, err := a.describeQuery(ctx, d)
		if err != nil {
			return nil, err
		}
		s := d.Settings
		datasets = append(datasets, generate.Dataset{Name: s.Name, Key: s.Key, Many: s.Rows == dataset.Many, Description: description})
	}
	return datasets, nil
}

func (a *app) describeQuery(ctx context.Context, d config.Dataset) (pgsql.Description, error) {
	def := definition{Dataset: &d.Settings, sql: &pgsql.SQL{Key: d.Settings.Key, Query: d.Settings.Query}, line: d.Line}
	if r := def.Ranking; r != nil {
		def.Boards, _ = spec.ParseRanking(r.Member, r.Order) // The file's loader has checked it.
	}
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	description, err := def.sql.Describe(limited, a.pool, def.Boards)
	switch {
	case err == nil:
		return description, nil
	case limited.Err() != nil:
		err = fmt.Errorf("dataset %q: Postgres gave no answer within %v", def.Name, checkTimeout)
		return description, exitError{err, exitFailed, "a migration may have locked a table that the query reads"}
	case errors.Is(err, dataset.ErrUnavailable):
		return description, exitError{err, exitFailed, "check postgres in " + a.path}
	}
	return description, misuse(a.locate(def, fmt.Errorf("dataset %q: %w", def.Name, err)), "")
}

func (a *app) printGenerated(path string, datasets []generate.Dataset, written bool) error {
	names := make([]string, len(datasets))
	for i, d := range datasets {
		names[i] = d.Name
	}
	return a.print(struct {
		File     string   `json:"file"`
		Datasets []string `json:"datasets"`
		Written  bool     `json:"written"`
	}{path, names, written}, func(w io.Writer) {
		if written {
			fmt.Fprintf(w, "Wrote %s with %s.\n", path, counted(len(names), "dataset"))
		} else {
			fmt.Fprintf(w, "%s is up to date.\n", path)
		}
	})
}
