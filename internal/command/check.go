package command

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) checkCommand() *cobra.Command {
	return a.printing(&cobra.Command{
		Use:   "check",
		Short: "Validate the file, prepare each query, and test the servers",
		Long: `Find what would hurt in production: a wrong setting, a query that does not
prepare, missing triggers, a server that is unreachable, too old or a replica, a
missing right or command, row-level security, an unsafe eviction policy, a Redis
that is nearly full, or another program's keys under a dataset's name.

It changes nothing. An error makes the exit code 4; a warning does not.`,
		Example: "  refresher check -c /etc/everwarm.yaml",
		Args:    cobra.NoArgs,
	}, a.check)
}

type severity string

const (
	severityOK      severity = "ok"
	severityWarning severity = "warning"
	severityError   severity = "error"
)

type finding struct {
	Status  severity `json:"status"`
	Subject string   `json:"subject"`
	Detail  string   `json:"detail"`
}

// verdict returns an error finding for err, or an ok finding with the text good if err is nil.
func verdict(subject string, err error, good string) finding {
	if err != nil {
		return finding{severityError, subject, strings.Join(strings.Fields(err.Error()), " ")}
	}
	return finding{severityOK, subject, good}
}

func (a *app) check(ctx context.Context, _ []string) error {
	if err := a.openProcess(); err != nil {
		return err
	}
	findings := slices.Concat([]finding{{severityOK, "config", a.path + ": " + counted(len(a.datasets), "dataset")}},
		a.checkRedis(ctx), a.checkGoSQL(ctx), a.checkPostgres(ctx))
	if ctx.Err() != nil {
		return ctx.Err()
	}
	faults := 0
	for _, f := range findings {
		if f.Status == severityError {
			faults++
		}
	}
	err := a.print(struct {
		OK     bool      `json:"ok"`
		Checks []finding `json:"checks"`
	}{faults == 0, findings}, func(w io.Writer) {
		for _, f := range findings {
			fmt.Fprintf(w, "%s\t%s\t%s\n", f.Status, f.Subject, f.Detail)
		}
	})
	if err == nil && faults > 0 {
		return exitError{error: fmt.Errorf("%s failed", counted(faults, "check")), code: exitUnsound}
	}
	return err
}

func (a *app) checkSQL(ctx context.Context, def definition) finding {
	_, err := a.bindChecked(ctx, def)
	return verdict(def.Name+" SQL", err, "prepares")
}

// checkGoSQL checks the datasets from postgres.Define. It needs no database in the file, since each has a pool of its own.
func (a *app) checkGoSQL(ctx context.Context) (findings []finding) {
	for _, def := range a.datasets {
		if def.sql == nil && def.Check != nil {
			findings = append(findings, a.checkSQL(ctx, def))
		}
	}
	return findings
}

func (a *app) checkPostgres(ctx context.Context) []finding {
	if !a.usesPostgres() {
		return nil
	}
	version, err := a.checkPostgresServer(ctx)
	findings := []finding{verdict("postgres", err, "Postgres "+version)}
	if err != nil {
		return findings
	}
	for _, def := range a.datasets {
		if def.sql != nil {
			findings = append(findings, a.checkSQL(ctx, def))
			findings = append(findings, a.checkOrigin(ctx, def)...)
		}
		if def.sql != nil || def.Watched() {
			findings = append(findings, a.checkKey(ctx, def)...)
		}
		if def.Watched() {
			findings = append(findings, a.checkWatch(ctx, def)...)
		} else if def.sql != nil && def.Bloom != nil {
			findings = append(findings, a.checkUnwatchedFilter(ctx, def)...)
		}
	}
	return append(findings, a.checkStrayTriggers(ctx)...)
}
