package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/command/config"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// checkTimeout bounds one look at Postgres's catalog.
const checkTimeout = 10 * time.Second

// definition is a dataset from the YAML file or from Go. One from the file has no Load until it is bound.
type definition struct {
	*spec.Dataset
	sql    *pgsql.SQL // nil for one from Go
	line   int
	public bool
}

// remote returns the dataset as a process without the database sees it.
func (d definition) remote() *spec.Dataset {
	return &spec.Dataset{Def: spec.Def{Name: d.Name, Timeout: d.Timeout}, Key: d.Key}
}

func (d definition) isRanking() bool { return d.Boards != nil }

// load reads the file, and puts the Go datasets after its own.
func (a *app) load() (err error) {
	a.log = cmp.Or(a.log, slog.New(slog.DiscardHandler))
	if a.file, err = config.Load(a.path); errors.Is(err, fs.ErrNotExist) {
		return misuse(err, "name the configuration file with -c FILE")
	} else if err != nil {
		return misuse(err, "")
	}
	for _, d := range a.file.Datasets {
		// The change feed takes a dataset that is not bound, and needs to know its member.
		if r := d.Settings.Ranking; r != nil {
			d.Settings.Boards, _ = spec.ParseRanking(r.Member, r.Order) // The file's loader has checked it.
		}
		sql := &pgsql.SQL{Key: d.Settings.Key, Rows: d.Settings.Rows, Query: d.Settings.Query, Keys: d.Settings.KeysQuery}
		a.datasets = append(a.datasets, definition{&d.Settings, sql, d.Line, d.Public})
	}
	for _, source := range a.sources {
		ds, err := spec.Of(source)
		switch {
		case err != nil:
			return misuse(err, "")
		case !ds.CanLoad():
			return misuse(fmt.Errorf("dataset %q: a refresher needs its Load", ds.Name), "")
		case slices.Contains(a.names(), ds.Name):
			return misuse(fmt.Errorf("dataset %q is defined twice", ds.Name), "this program defines it in Go; rename the other")
		}
		a.datasets = append(a.datasets, definition{Dataset: ds})
	}
	if len(a.datasets) == 0 {
		return misuse(fmt.Errorf("%s defines no dataset", a.path), "add one under datasets:")
	}
	return nil
}

func (a *app) names() []string {
	names := make([]string, len(a.datasets))
	for i, def := range a.datasets {
		names[i] = def.Name
	}
	return names
}

func (a *app) find(name string) (definition, error) {
	i := slices.Index(a.names(), name)
	if i < 0 {
		return definition{}, misuse(fmt.Errorf("there is no dataset %.80q", name), "the datasets are "+strings.Join(a.names(), ", "))
	}
	return a.datasets[i], nil
}

// chosen returns the dataset that args name, or all if they are empty.
func (a *app) chosen(args []string) ([]definition, error) {
	if len(args) == 0 {
		return a.datasets, nil
	}
	def, err := a.find(args[0])
	return []definition{def}, err
}

// bind returns a dataset that can load, with its defaults filled in.
func (a *app) bind(ctx context.Context, def definition) (*spec.Dataset, error) {
	if def.sql == nil {
		return def.Dataset, nil
	}
	if err := a.openPostgres(ctx); err != nil {
		return nil, err
	}
	bound, sql := *def.Dataset, *def.sql
	sql.Scans = a.scans
	sql.Bind(a.pool, &bound)
	return spec.Of(&bound)
}

// bindChecked is bind, and has Postgres check the SQL. Its error wraps
// dataset.ErrUnavailable if Postgres gave no verdict.
func (a *app) bindChecked(ctx context.Context, def definition) (*spec.Dataset, error) {
	ds, err := a.bind(ctx, def)
	if err != nil || ds.Check == nil {
		return ds, err
	}
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	switch err = ds.Check(limited, ds); {
	case err == nil || errors.Is(err, dataset.ErrUnavailable):
		return ds, err
	case limited.Err() != nil:
		return nil, fmt.Errorf("%w: postgres: no answer within %v", dataset.ErrUnavailable, checkTimeout)
	default:
		return nil, misuse(a.locate(def, err), "")
	}
}

// locate gives the fault of a dataset from the file its line, and names a setting as the file does.
func (a *app) locate(def definition, err error) error {
	if def.sql == nil {
		return err
	}
	if wrong, refused := errors.AsType[*setting.Error](err); refused {
		err = fmt.Errorf("dataset %q: %s: %s", def.Name, strings.ToLower(wrong.Setting), wrong.Problem)
	}
	return fmt.Errorf("%s:%d: %w", a.path, def.line, err)
}

// listsKeys reports whether the dataset has a way to list its ids.
func (d definition) listsKeys() bool { return d.Keys != nil || (d.sql != nil && d.sql.Keys != "") }
