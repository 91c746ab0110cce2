package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
)

const defaultRounds = 5

// A runner runs rows, one trial at a time.
type runner struct {
	settings
	rounds   int
	postgres *sandbox.Postgres // started by the first row that needs it
}

// run prints each row as it ends. A row that fails does not stop the others.
func (r *runner) run(ctx context.Context, rows []row) error {
	fmt.Printf("%s on %s/%s, %d cores. Each cell is a median, with the range in brackets.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if r.Scale != 1 {
		fmt.Printf("The bulk rows are at %g times the size in their titles.\n", r.Scale)
	}
	var results []result
	var failures error
	for _, row := range rows {
		res, err := r.runRow(ctx, row)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", row.name, err))
			if ctx.Err() != nil {
				break
			}
			continue
		}
		res.print(os.Stdout)
		results = append(results, res)
	}
	if len(results) > 1 {
		printSummary(os.Stdout, results)
	}
	if r.postgres != nil {
		failures = errors.Join(failures, r.postgres.Close())
	}
	return failures
}

// runRow interleaves the contestants, and lets another go first in each round.
func (r *runner) runRow(ctx context.Context, row row) (result, error) {
	res := result{row: row, rounds: cmp.Or(r.rounds, row.rounds, defaultRounds), samples: map[cell][]float64{}}
	start := time.Now()
	for round := range res.rounds {
		for i := range row.contestants {
			c := row.contestants[(round+i)%len(row.contestants)]
			figures, err := r.runTrial(ctx, row, c)
			if err != nil {
				return res, fmt.Errorf("%s: %w", c.name, err)
			}
			res.add(c.name, figures)
		}
	}
	res.took = time.Since(start)
	return res, nil
}

func (r *runner) runTrial(ctx context.Context, row row, c contestant) (figures []figure, err error) {
	o := order{settings: r.settings, Row: row.name, Contestant: c.name}
	if c.role != ours && len(row.contestants) > 1 {
		o.Profile = ""
	}
	if row.postgres {
		if o.PostgresURL, err = r.newDatabase(ctx); err != nil {
			return nil, err
		}
	}
	return finish[[]figure](startProcess(ctx, o))
}

func (r *runner) newDatabase(ctx context.Context) (url string, err error) {
	if r.postgres == nil {
		if r.postgres, err = sandbox.StartPostgres(ctx); err != nil {
			return "", err
		}
	}
	return r.postgres.NewDatabase(ctx)
}
