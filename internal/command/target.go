package command

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/command/idfile"
)

// target holds the flags that select a command's ids.
type target struct {
	file    string
	columns []string
	where   []string
	all     bool
}

func (t *target) addFlags(cmd *cobra.Command, allMeans string) {
	cmd.Flags().StringVarP(&t.file, "file", "f", "", "read the ids from a text or CSV `file`; - is stdin")
	cmd.Flags().StringArrayVar(&t.columns, "column", nil, "the file's `column` of ids, by header or number; repeat it for a key of several parts")
	cmd.Flags().BoolVar(&t.all, "all", false, allMeans)
}

// addWhereFlag is for the commands that change keys.
func (t *target) addWhereFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&t.where, "where", nil, "the cached keys that have this `part=value`, found by a scan of Redis; repeat it for more parts")
}

// needsDataset accepts a dataset's name and any ids.
func needsDataset(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name a dataset")
	}
	return nil
}

// resolve returns the dataset that args name, and each id once; none with --all.
// It reads all of its input first, so that a fault on the last line leaves nothing half done.
func (a *app) resolve(ctx context.Context, t target, args []string) (def definition, ids []string, err error) {
	if def, err = a.find(args[0]); err != nil {
		return def, nil, err
	}
	texts := args[1:]
	switch named, filed := len(texts) > 0, t.file != ""; {
	case (named && filed) || (t.all && (named || filed)):
		return def, nil, misuse(errors.New("give only one of ids, --file and --all"), "")
	case len(t.where) > 0 && (named || filed || t.all):
		return def, nil, misuse(errors.New("--where takes no ids, --file or --all"), "")
	case len(t.columns) > 0 && !filed:
		return def, nil, misuse(errors.New("--column has no effect without --file"), "")
	case t.all:
		return def, nil, nil
	case len(t.where) > 0:
		ids, err = a.findWhere(ctx, def, t.where)
		return def, ids, err
	case filed:
		ids, err = a.readIDs(ctx, t, def.Key)
		return def, ids, err
	case !named && len(def.Key) > 0:
		return def, nil, misuse(errors.New("no id is given"), "name ids, or use --file FILE or --all")
	}
	if len(texts) == 1 {
		if info, err := os.Stat(texts[0]); err == nil && !info.IsDir() {
			a.warn("%s is taken as an id; to read ids from that file, put --file before it", shown(texts[0]))
		}
	}
	ids, err = parseIDs(def, texts)
	slices.Sort(ids)
	return def, slices.Compact(ids), err
}

// named is like resolve, for a command that takes its ids only as arguments. It keeps their order and their repeats.
func (a *app) named(args []string) (definition, []string, error) {
	def, err := a.find(args[0])
	if err != nil {
		return def, nil, err
	}
	ids, err := parseIDs(def, args[1:])
	return def, ids, err
}

// findWhere returns the cached ids that meet every condition; see change.Changer.Where.
func (a *app) findWhere(ctx context.Context, def definition, conditions []string) ([]string, error) {
	values := map[string]string{}
	for _, condition := range conditions {
		name, value, ok := strings.Cut(condition, "=")
		if _, repeated := values[name]; !ok || repeated {
			return nil, misuse(fmt.Errorf("--where %.60q is not PART=VALUE, with each part once", condition), fmt.Sprintf("the key of %s is (%s)", def.Name, def.Key))
		}
		values[name] = value
	}
	pattern, err := def.Key.Where(values)
	if err != nil {
		return nil, misuse(fmt.Errorf("--where: %w", err), "")
	}
	data, err := a.attachForIDs(ctx, def)
	if err != nil {
		return nil, err
	}
	return data.Changer.Where(ctx, def.Key, pattern)
}

// parseIDs returns the ids that a person wrote. A dataset of one value takes none.
func parseIDs(def definition, texts []string) ([]string, error) {
	switch {
	case len(def.Key) == 0 && len(texts) == 0:
		return []string{""}, nil
	case len(def.Key) == 0:
		return nil, misuse(fmt.Errorf("dataset %q holds one value, and takes no id", def.Name), "")
	}
	hint := fmt.Sprintf("the key of %s is (%s)", def.Name, def.Key)
	if len(texts) == 0 {
		return nil, misuse(errors.New("no id is given"), hint)
	}
	ids := make([]string, len(texts))
	for i, text := range texts {
		var err error
		if ids[i], err = def.Key.Parse(text); err != nil {
			return nil, misuse(err, hint)
		}
	}
	return ids, nil
}

func (a *app) readIDs(ctx context.Context, t target, key cachekey.Shape) ([]string, error) {
	var ids []string
	done := make(chan error, 1)
	// Opening or reading a pipe can block for ever, and a signal must still end the command.
	go func() {
		name, input := "stdin", a.stdin
		if t.file != "-" {
			file, err := os.Open(t.file)
			if err != nil {
				done <- err
				return
			}
			defer file.Close()
			name, input = t.file, file
		}
		var err error
		if ids, err = idfile.Read(input, key, t.columns); err != nil {
			err = fmt.Errorf("%s: %w", name, err)
		}
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		if err != nil {
			return nil, misuse(err, "")
		}
		if len(ids) == 0 {
			a.warn("the file holds no ids")
		}
		return ids, nil
	}
}

// batches is a stream of ids, at most cachekey.MaxBatch at a time.
type batches = iter.Seq2[[]string, error]

func inBatches(ids []string) batches {
	return func(yield func([]string, error) bool) {
		for batch := range slices.Chunk(ids, cachekey.MaxBatch) {
			if !yield(batch, nil) {
				return
			}
		}
	}
}

// validIDs keeps the ids, of those found in Redis, that a reader of the dataset can ask for.
func validIDs(def definition, ids []string) []string {
	return slices.DeleteFunc(ids, func(id string) bool { return !def.Key.IsID(id) })
}
