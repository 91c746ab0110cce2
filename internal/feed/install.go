package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

// DatasetError says which dataset could not be analyzed.
type DatasetError struct {
	Dataset string
	Err     error
}

func (e *DatasetError) Error() string { return fmt.Sprintf("dataset %q: %v", e.Dataset, e.Err) }

func (e *DatasetError) Unwrap() error { return e.Err }

// SQL returns the statement that Install runs, as a migration for goose, golang-migrate
// or psql. It has Postgres analyze the datasets' queries, and changes nothing.
func (f *Feed) SQL(ctx context.Context, datasets []*spec.Dataset) (string, error) {
	plans := map[string]*plan{}
	for _, d := range datasets {
		if plans[d.Name] = nil; d.Watched() {
			err := f.checkOrigin(ctx, d)
			if err != nil {
				return "", err
			}
			if plans[d.Name], err = f.makePlan(ctx, d); err != nil {
				return "", &DatasetError{d.Name, err}
			}
		}
	}
	changes, err := encodePlans(plans)
	if err != nil {
		return "", err
	}
	return f.asMigration(f.statement("install", changes)), nil
}

// Install makes the triggers serve these datasets as they are now defined, in
// one transaction. Other datasets keep theirs. Running it again changes nothing.
func (f *Feed) Install(ctx context.Context, datasets []*spec.Dataset) error {
	statement, err := f.SQL(ctx, datasets)
	if err != nil {
		return err
	}
	if err := f.alter(ctx, "install", statement); err != nil {
		return err
	}
	for _, d := range datasets {
		// Replicas that are all current and yet watch differently must not keep locking the tables in turn.
		f.ours.LoadOrStore(d.Name+" "+definition(d), rate.NewLimiter(rate.Every(time.Minute), 10))
	}
	return nil
}

// verifyOrRestore is verify for a process that is to serve the dataset. If it has installed the dataset itself, and
// the triggers have since been made for another definition, it installs its own again. That is needed when each
// replica installs as it starts, and an old one restarts or a new one is withdrawn.
// The owner is that of the process's fleet, or empty if it has yet to join one.
func (f *Feed) verifyOrRestore(ctx context.Context, d *spec.Dataset, owner string) (*plan, catalog, error) {
	p, seen, err := f.verify(ctx, d)
	limit, ours := f.ours.Load(d.Name + " " + definition(d))
	if !ours || !errors.Is(err, ErrNotInstalled) {
		return p, seen, err
	}
	if installed, unread := f.installedPlan(ctx, d); unread != nil || installed.Definition == definition(d) {
		return nil, nil, err // An uninstall or a migration is not this process's to undo.
	}
	if owner != "" && f.CheckClaim(ctx, d, owner) != nil {
		return nil, nil, err
	}
	if !limit.(*rate.Limiter).Allow() {
		return nil, nil, fmt.Errorf("%w; this process has often tried to install it again, and now tries only once a minute", err)
	}
	if failed := f.Install(ctx, []*spec.Dataset{d}); failed != nil {
		return nil, nil, fmt.Errorf("%w; installing it again failed: %s", err, failed.Error())
	}
	return f.verify(ctx, d)
}

// Uninstall removes this deployment's triggers and its outbox, if it has any.
func (f *Feed) Uninstall(ctx context.Context) error {
	return f.alter(ctx, "uninstall", f.statement("uninstall", "{}"))
}

// Installed returns the sorted names of the datasets that have triggers.
func (f *Feed) Installed(ctx context.Context) ([]string, error) {
	names := []string{}
	s, err := f.describeSchema(ctx)
	query := map[string]string{
		format2: "select array(select jsonb_object_keys(" + f.schema + ".plans()) order by 1)",
		format1: "select array(select name from " + f.schema + ".datasets order by 1)",
	}[s.format]
	if query == "" {
		return append(names, slices.Sorted(maps.Keys(s.plans))...), err
	} else if !s.trusted {
		return nil, fmt.Errorf("schema %s holds %q and belongs to role %s; run `refresher feed install` as that role", f.schema, s.format, s.owner)
	}
	err = f.queryRow(ctx, []any{&names}, query)
	return names, pgsql.Classify(ctx, err)
}

// UninstallDataset removes one dataset's triggers and outbox rows.
func (f *Feed) UninstallDataset(ctx context.Context, name string) error {
	installed, err := f.Installed(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(installed, name) {
		return setting.Refuse("Dataset", "%.80q has no triggers; the change feed is installed for %s", name, cmp.Or(strings.Join(installed, ", "), "no dataset"))
	}
	return f.Install(ctx, []*spec.Dataset{{Def: spec.Def{Name: name}}})
}

// withIncludes returns an SQL file, with each line that is a name in braces replaced by the file of that name.
func withIncludes(name string) string {
	return regexp.MustCompile(`(?m)^\{\w+\}\n`).ReplaceAllStringFunc(sqlFile(name), func(line string) string {
		return withIncludes(strings.Trim(line, "{}\n"))
	})
}

// statement wraps a file of PL/pgSQL in the block that waits for other installs, refuses
// a schema that is not ours, and tries again when a table is locked.
func (f *Feed) statement(work, changes string) string {
	trigger := strings.NewReplacer("{schema}", f.schema, "{max_rows}", strconv.Itoa(maxKeys)).Replace(sqlFile("trigger"))
	block := strings.NewReplacer(
		"{schema}", f.schema, "{schema_text}", pgsql.Literal(f.schema),
		"{format}", pgsql.Literal(format), "{format_2}", pgsql.Literal(format2), "{format_1}", pgsql.Literal(format1),
		"{trigger}", pgsql.DollarQuoted(trigger), "{changes}", pgsql.Literal(changes), "{lock_timeout}", "'400ms'",
	).Replace(strings.Replace(sqlFile("alter"), "{work}", withIncludes(work), 1))
	return doStatement(strings.Replace(sqlFile("guarded"), "{block}", pgsql.DollarQuoted(block), 1))
}

func (f *Feed) alter(ctx context.Context, action, statement string) error {
	_, err := f.db.Exec(ctx, "set transaction isolation level read committed; "+statement)
	if err != nil {
		return fmt.Errorf("%s the change feed: %w", action, err)
	}
	return nil
}
