package command

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/standings"
	"github.com/everwarm/everwarm/internal/seal"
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
--json adds each value's id, age and source.

The value of a ranking's id is its board's size and some of its rows: a page, some
members, or those around one. A member that the board lacks is left out.`,
		Example: `  refresher get sku 1001 1002
  refresher get sku 1001 --latest
  refresher get feed eu/de --json
  refresher get balance -- -7
  refresher get scores 1/2027-01-31 --offset 100 --limit 10
  refresher get scores 1/2027-01-31 --member 42 --around 5`,
		Args:              needsDataset,
		ValidArgsFunction: a.completeDataset,
	}
	cmd.Flags().BoolVar(&latest, "latest", false, "see every commit from before this command, and fail rather than print an older value")
	options := addBoardFlags(cmd)
	return a.printing(cmd, func(ctx context.Context, args []string) error {
		if latest {
			ctx = reader.Latest(ctx)
		}
		return a.get(ctx, args, options)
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

// readFunc reads one id.
type readFunc func(ctx context.Context, id string) (reading, error)

func (a *app) get(ctx context.Context, args []string, options url.Values) error {
	def, ids, err := a.named(args)
	if err != nil {
		return err
	}
	read, err := a.openReads(ctx, def, options)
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
			reads.Go(func() { readings[i], errs[i] = read(ctx, id) })
		}
		if reads.Wait(); ctx.Err() != nil {
			return ctx.Err()
		}
		for i, r := range readings {
			if isMisuse(errs[i]) {
				return errs[i]
			}
			r.ID = def.Key.Format(batch[i])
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
	return readError(def.Name, failed, absent)
}

// openReads checks the options before it turns to Redis.
func (a *app) openReads(ctx context.Context, def definition, options url.Values) (readFunc, error) {
	q, err := standings.Parse(options)
	if !def.isRanking() {
		err = standings.Refuse(def.Name, options)
	}
	if err != nil {
		return nil, misuse(err, "see `refresher get --help`")
	}
	data, err := a.attachForValues(ctx, def)
	if err != nil {
		return nil, err
	}
	client, err := reader.New(a.cache, reader.Config{Prefix: a.file.Prefix, Queue: a.queue, DisableLocal: true, DisableHotKeys: true, Logger: a.log})
	if err != nil {
		return nil, err
	}
	a.closers = append(a.closers, func() { _ = client.Close() })
	if def.isRanking() {
		return boardReads(client, data.Def, q)
	}
	values, err := seal.Open(client).ForAny(data.Def)
	return func(ctx context.Context, id string) (reading, error) { return readValue(ctx, values, id) }, err
}

func readValue(ctx context.Context, values *reader.Reader[string, codec.Raw], id string) (reading, error) {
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
