package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/bloom"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/rebuild"
)

func (a *app) statusCommand() *cobra.Command {
	return a.printing(&cobra.Command{
		Use:   "status [DATASET]",
		Short: "Show the live refreshers, backlog, feed lag, filters and hot keys",
		Example: `  refresher status
  refresher status sku --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeDataset,
	}, a.status)
}

type datasetStatus struct {
	Dataset    string                     `json:"dataset"`
	Refreshers []string                   `json:"refreshers"`
	Backlog    map[queue.Priority]backlog `json:"backlog"`
	Feed       *feedStatus                `json:"feed"`   // nil without a watch
	Filter     *filterStatus              `json:"filter"` // nil without a filter
	Hot        []hotKey                   `json:"hot"`
}

type backlog struct {
	Waiting  int     `json:"waiting"`
	Running  int     `json:"running"`
	Retrying int     `json:"retrying"`
	Age      seconds `json:"age_seconds"`
}

func (b backlog) String() string {
	text := fmt.Sprintf("%d/%d/%d", b.Waiting, b.Running, b.Retrying)
	if b.Waiting > 0 {
		text += fmt.Sprintf(" (%v old)", b.Age)
	}
	return text
}

type feedStatus struct {
	Lag *seconds `json:"lag_seconds"` // nil if it has never caught up
}

func (f feedStatus) String() string {
	if f.Lag == nil {
		return "never caught up"
	}
	return f.Lag.String()
}

type filterStatus struct {
	InUse bool    `json:"in_use"`
	Bytes int64   `json:"bytes"`
	Rate  float64 `json:"false_positive_rate"`
}

func (f filterStatus) String() string {
	if !f.InUse {
		return "not in use"
	}
	return fmt.Sprintf("in use, %d kB, %.2f%% false positives", (f.Bytes+999)/1000, 100*f.Rate)
}

func (a *app) status(ctx context.Context, args []string) error {
	defs, err := a.chosen(args)
	if err != nil {
		return err
	}
	statuses := make([]datasetStatus, len(defs))
	var fleet []string
	for i, def := range defs {
		if statuses[i], err = a.lookAtDataset(ctx, def); err != nil {
			return err
		}
		fleet = append(fleet, statuses[i].Refreshers...)
	}
	slices.Sort(fleet)
	return a.print(map[string][]datasetStatus{"datasets": statuses}, func(w io.Writer) {
		fmt.Fprintln(w, "DATASET\tREFRESHERS\tURGENT\tBACKGROUND\tFEED LAG\tHOT KEYS\tFILTER")
		for _, s := range statuses {
			fmt.Fprintf(w, "%s\t%d\t%v\t%v\t%s\t%d\t%s\n", s.Dataset, len(s.Refreshers),
				s.Backlog[queue.Urgent], s.Backlog[queue.Background], orDash(s.Feed), len(s.Hot), orDash(s.Filter))
		}
		fmt.Fprintln(w, "\nJobs are waiting/running/retrying.")
		if len(fleet) == 0 {
			fmt.Fprintln(w, "No refresher is alive.")
		} else {
			fmt.Fprintln(w, "Refreshers:", strings.Join(slices.Compact(fleet), ", "))
		}
	})
}

func orDash[T fmt.Stringer](value *T) string {
	if value == nil {
		return "-"
	}
	return (*value).String()
}

func (a *app) lookAtDataset(ctx context.Context, def definition) (datasetStatus, error) {
	s := datasetStatus{Dataset: def.Name, Backlog: map[queue.Priority]backlog{}}
	loader, err := a.attach(ctx, def)
	if err != nil {
		return s, err
	}
	state := loader.Data.State()
	if state.CaughtUp != 0 {
		s.Feed = &feedStatus{new(inSeconds(loader.Store.Now().Sub(state.CaughtUp)))}
	} else if def.watches() {
		s.Feed = &feedStatus{}
	}
	names, err := loader.Data.Refreshers(ctx)
	if err != nil {
		return s, err
	}
	s.Refreshers = append([]string{}, names...)
	slices.Sort(s.Refreshers)
	for _, priority := range queue.Priorities() {
		b, err := loader.Backlog(ctx, priority)
		if err != nil {
			return s, err
		}
		s.Backlog[priority] = backlog{b.Waiting, b.Running, b.Retrying, inSeconds(b.Age)}
	}
	if def.Bloom != nil || state.FilterStamp != "" {
		filter, err := lookAtFilter(ctx, loader)
		if err != nil {
			return s, err
		}
		s.Filter = &filter
	}
	s.Hot, err = lookAtHotKeys(ctx, def, loader)
	return s, err
}

func lookAtFilter(ctx context.Context, loader *rebuild.Loader) (filterStatus, error) {
	state := loader.Data.State()
	trusted := state.TrustsFilter(loader.Store.Now())
	filter, err := loader.Data.FilterStatus(ctx, state.FilterStamp)
	return filterStatus{trusted && filter.Shards == bloom.Shards, filter.Bytes, filter.Rate}, err
}
