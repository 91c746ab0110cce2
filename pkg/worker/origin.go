package worker

import (
	"context"
	"errors"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// checkQueries has Postgres check the datasets' SQL, and waits for its verdict. A wrong query must not take over from a right one.
func checkQueries(ctx context.Context, datasets []*engine.Dataset) error {
	for _, d := range datasets {
		for d.Def.Check != nil {
			limited, cancel := context.WithTimeout(ctx, feedTimeout)
			err := d.Def.Check(limited, d.Def)
			noVerdict := limited.Err() != nil || errors.Is(err, dataset.ErrUnavailable)
			cancel()
			if err == nil {
				break
			} else if !noVerdict {
				return err
			}
			d.Reporter.Warn(ctx, "waiting for Postgres", err)
			if !background.Sleep(ctx, fleet.Heartbeat) {
				return nil
			}
		}
	}
	return nil
}

// origins returns which database each dataset is loaded from, or "" where that
// is not known. It waits for the Postgres of a dataset that says how to ask.
func (w *Worker) origins(ctx context.Context, datasets []*engine.Dataset) []string {
	ask := func(origin func(context.Context) (string, error)) (string, error) {
		limited, cancel := context.WithTimeout(ctx, feedTimeout)
		defer cancel()
		return origin(limited)
	}
	origins := make([]string, len(datasets))
	var err error
	for i, d := range datasets {
		switch {
		case d.Def.Origin != nil:
			for origins[i], err = ask(d.Def.Origin); err != nil && background.Sleep(ctx, fleet.Heartbeat); origins[i], err = ask(d.Def.Origin) {
				d.Reporter.Warn(ctx, "waiting for Postgres", err)
			}
		case d.Def.Watched() && err == nil:
			origins[i], err = ask(w.feed.Origin)
		}
	}
	return origins
}

// refusal returns fleet.ErrOtherDatabase if the fleet has refused one of the datasets.
func refusal(datasets []*engine.Dataset) (err error) {
	for _, d := range datasets {
		err = errors.Join(err, d.State.Refused())
	}
	return err
}
