package command

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func (a *app) getCommand() *cobra.Command {
	var latest bool
	cmd := &cobra.Command{
		Use:   "get DATASET [ID...]",
		Short: "Read values as a reader does",
		Long: `Read values as a reader does, and print one JSON value a line, in the order of
the ids. An id that does not exist prints null, and makes the exit code 3.
--json adds each value's id, age and source.`,
		Example: `  refresher get sku 1001 1002
  refresher get sku 1001 --latest
  refresher get feed eu/de --json
  refresher get balance -- -7`,
		Args:              needsDataset,
		ValidArgsFunction: a.completeDataset,
	}
	cmd.Flags().BoolVar(&latest, "latest", false, "see every commit from before this command, and fail rather than print an older value")
	return a.printing(cmd, func(ctx context.Context, args []string) error {
		if latest {
			ctx = reader.Latest(ctx)
		}
		return a.get(ctx, args)
	})
}

// reading is one line of `get --json`.
type reading struct {
	ID     string          `json:"id"`
	Found  bool            `json:"found"`
	Value  json.RawMessage `json:"value"`
	Age    seconds         `json:"age_seconds"`
	Stale  bool            `json:"stale"`
	Source string          `json:"source,omitempty"`
	Error  string          `json:"error,omitempty"`
}

func (a *app) get(ctx context.Context, args []string) error {
	data, ids, err := a.attachNamed(ctx, args)
	if err != nil {
		return err
	}
	values, err := a.openReader(data.Def)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(a.stdout)
	failed := dataset.KeyErrors[string]{}
	var absent []string
	for batch := range slices.Chunk(ids, cachekey.MaxBatch) {
		// Concurrent reads share their round trips and their loads.
		readings, errs := make([]reading, len(batch)), make([]error, len(batch))
		var reads sync.WaitGroup
		for i, id := range batch {
			reads.Go(func() { readings[i], errs[i] = read(ctx, values, id) })
		}
		if reads.Wait(); ctx.Err() != nil {
			return ctx.Err()
		}
		for i, r := range readings {
			r.ID = data.Def.Key.Format(batch[i])
			if errs[i] != nil {
				r.Error, failed[r.ID] = errs[i].Error(), errs[i]
			} else if !r.Found {
				absent = append(absent, shown(r.ID))
			}
			var line any = r.Value
			if a.json {
				line = r
			}
			if err := writeJSON(out, line); err != nil {
				return err
			}
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return readError(data.Def.Name, failed, absent)
}

func (a *app) openReader(ds *spec.Dataset) (*reader.Reader[string, codec.Raw], error) {
	client, err := reader.New(a.cache, reader.Config{Prefix: a.file.Prefix, Queue: a.queue, DisableLocal: true, DisableHotKeys: true, Logger: a.log})
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() { _ = client.Close() })
	return seal.Open(client).ForAny(ds)
}

func read(ctx context.Context, values *reader.Reader[string, codec.Raw], id string) (reading, error) {
	entry, err := values.Lookup(ctx, id)
	if errors.Is(err, reader.ErrNotFound) {
		return reading{}, nil
	} else if err != nil {
		return reading{}, err
	}
	value, err := codec.AppendJSON(nil, string(entry.Value))
	if err != nil {
		return reading{}, err
	}
	return reading{Found: true, Value: value, Age: inSeconds(entry.Age), Stale: entry.Stale, Source: entry.Source.String()}, nil
}

func readError(name string, failed dataset.KeyErrors[string], absent []string) error {
	const named = 10
	switch {
	case len(failed) == 1:
		return failed.Unwrap()[0]
	case len(failed) > 1:
		return failed
	case len(absent) > named:
		absent = append(absent[:named], fmt.Sprintf("and %d more", len(absent)-named))
	case len(absent) == 0:
		return nil
	}
	return exitError{error: fmt.Errorf("not found in %s: %s", name, strings.Join(absent, ", ")), code: exitAbsent}
}
