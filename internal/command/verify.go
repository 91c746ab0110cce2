package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/command/result"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/store"
)

func (a *app) verifyCommand() *cobra.Command {
	var t target
	var sample int
	cmd := &cobra.Command{
		Use:   "verify DATASET [ID...]",
		Short: "Compare the cache with Postgres",
		Long: `Compare cached values with what the dataset's query returns now: a random
sample of them, some ids, or all. It stores nothing, and stays within the guard.

A key that differs is compared again a second later, so one that is merely
changing is not reported. A stale key that differs is already due for a refresh.
A fresh one that differs makes the exit code 4: its change was not announced.

For a ranking it compares every member of each board, and names those that differ.`,
		Example: `  refresher verify sku
  refresher verify sku 1001 1002
  refresher verify sku --all --json`,
		Args:              needsDataset,
		ValidArgsFunction: a.completeDataset,
	}
	t.addFlags(cmd, "every cached key")
	cmd.Flags().IntVar(&sample, "sample", 1000, "how many cached keys to pick, if no ids are given")
	return a.printing(cmd, func(ctx context.Context, args []string) error {
		switch told := t.all || t.file != "" || len(args) > 1; {
		case sample < 1 || (told && cmd.Flags().Changed("sample")):
			return misuse(errors.New("--sample takes a number above 0, and goes with no ids, --file or --all"), "")
		case told:
			sample = 0
		default:
			t.all = true
		}
		return a.verify(ctx, t, args, sample)
	})
}

// verify compares the target's ids, or a sample of them if that is not zero.
func (a *app) verify(ctx context.Context, t target, args []string, sample int) error {
	def, ids, err := a.resolve(ctx, t, args)
	if err != nil {
		return err
	}
	ds, err := a.bindChecked(ctx, def)
	if err != nil {
		return err
	}
	remote, err := a.attachForValues(ctx, def)
	if err != nil {
		return err
	}
	source := inBatches(ids)
	if t.all {
		source = cachedIDs(ctx, def, remote.Entries)
	}
	if sample > 0 {
		if ids, err = pick(source, sample); err != nil {
			return err
		}
		source = inBatches(ids)
	}
	c := newComparison(a.newBulk(def.Key), def, a.process.Dataset(ds))
	run, noun := c.run, "value"
	if def.isRanking() {
		run, noun = (&boardComparison{comparison: c}).run, "board"
	}
	result, err := run(ctx, source, len(ids))
	if err != nil {
		return err
	}
	if err := errors.Join(a.print(result, result.write), failedError(result.Failures)); err != nil || result.FreshDifferent == 0 {
		return err
	}
	return exitError{
		fmt.Errorf("the cache serves %s as fresh that the database no longer has", counted(result.FreshDifferent, noun)), exitUnsound,
		"`refresher refresh` corrects them now, and ttl in time; watch the tables that the query reads, or invalidate after each write",
	}
}

// cachedIDs yields the ids that have a key in Redis, in full batches, since each costs a query.
func cachedIDs(ctx context.Context, def definition, data *store.Entries) batches {
	return (&spec.Dataset{Def: spec.Def{Keys: func(ctx context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for page, err := range data.Scan(ctx) {
				if err != nil {
					yield("", err)
					return
				}
				for _, id := range validIDs(def, page) {
					if !yield(id, nil) {
						return
					}
				}
			}
		}
	}}}).KeyBatches(ctx)
}

// pick returns n ids at random, or all if there are no more.
func pick(source batches, n int) ([]string, error) {
	var picked []string
	seen := 0
	for ids, err := range source {
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			if seen++; seen <= n {
				picked = append(picked, id)
			} else if i := rand.N(seen); i < n {
				picked[i] = id
			}
		}
	}
	slices.Sort(picked)
	return slices.Compact(picked), nil
}

type verification struct {
	Dataset        string       `json:"dataset"`
	Same           int          `json:"same"`
	FreshDifferent int          `json:"fresh_different"`
	StaleDifferent int          `json:"stale_different"`
	Changing       int          `json:"changing"`
	NotCached      int          `json:"not_cached"`
	Differences    []difference `json:"differences"` // the first result.MaxListed, fresh ones first
	result.Failures

	found int // differences, listed or not
}

type difference struct {
	ID     string  `json:"id"`
	Member *string `json:"member,omitempty"` // nil unless one member of a board differs
	Stale  bool    `json:"stale"`
	Age    seconds `json:"age_seconds"`
	Reason string  `json:"reason"` // changed, deleted or inserted
}

func (v *verification) write(w io.Writer) {
	for _, d := range v.Differences {
		state := fresh
		if d.Stale {
			state = stale
		}
		what := d.Reason
		if d.Member != nil {
			what = "member " + shown(*d.Member) + " " + what
		}
		fmt.Fprintf(w, "%s\t%s\t%v old\t%s in the database\n", shown(d.ID), state, d.Age, what)
	}
	if more := v.found - len(v.Differences); more > 0 {
		fmt.Fprintf(w, "and %d more\n", more)
	}
	fmt.Fprintf(w, "%s: %d same, %d fresh and different, %d stale and different, %d changing, %d not cached, %d failed\n",
		v.Dataset, v.Same, v.FreshDifferent, v.StaleDifferent, v.Changing, v.NotCached, v.Failed)
}
