package command

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/queue"
)

func (a *app) statusCommand() *cobra.Command {
	return a.printing(&cobra.Command{
		Use:   "status [DATASET]",
		Short: "Show the live refreshers, traffic, costs, marks, backlog, feed lag, filters, hot keys and memory",
		Example: `  refresher status
  refresher status sku --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeDataset,
	}, a.status)
}

type datasetStatus struct {
	Dataset    string                     `json:"dataset"`
	Refreshers []string                   `json:"refreshers"`
	Outdated   []string                   `json:"outdated_refreshers"` // those that have another definition, and stand by
	Backlog    map[queue.Priority]backlog `json:"backlog"`
	Feed       *feedStatus                `json:"feed"`   // nil without a watch
	Filter     *filterStatus              `json:"filter"` // nil without a filter
	Hot        []hotKey                   `json:"hot"`
	Evicted    *seconds                   `json:"evicted_seconds_ago"` // nil if its keys have never been evicted
	Marks      []markStatus               `json:"marks"`
	Ranking    *rankingStatus             `json:"ranking"` // nil for any other dataset
	trafficStatus
}

type rankingStatus struct {
	// Pause is how long its budget for rebuilds stays spent.
	Pause seconds `json:"rebuilds_paused_seconds"`
}

type memoryStatus struct {
	Node string `json:"node,omitempty"`
	Used int64  `json:"used_bytes"`
	Max  int64  `json:"max_bytes"` // zero without a limit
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
	Lag     *seconds `json:"lag_seconds"` // nil if it has never caught up
	Silent  bool     `json:"silent"`
	Trouble string   `json:"trouble,omitempty"` // why it marks the whole dataset for now
}

func (f feedStatus) String() string {
	if f.Lag == nil {
		return "never caught up"
	}
	return f.Lag.String() + when(f.Silent, " (silent)")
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
	var names []string
	for i, def := range defs {
		if statuses[i], err = a.lookAtDataset(ctx, def); err != nil {
			return err
		}
		names = append(names, slices.Concat(statuses[i].Refreshers, statuses[i].Outdated)...)
	}
	slices.Sort(names)
	// A share is of the queries of all datasets, whichever are shown.
	traffic, err := a.process.Traffic.Sum(ctx, a.names())
	if err != nil {
		return err
	}
	for i, def := range defs {
		statuses[i].trafficStatus = trafficOf(def.Name, traffic)
	}
	memory := a.lookAtMemory(ctx)
	return a.print(struct {
		Datasets []datasetStatus `json:"datasets"`
		Memory   []memoryStatus  `json:"memory"`
	}{statuses, memory}, func(w io.Writer) {
		fmt.Fprintln(w, "DATASET\tREFRESHERS\tURGENT\tBACKGROUND\tFEED LAG\tHOT KEYS\tFILTER\tREADS/S\tHITS\tLOAD TIME\tLOADS/READ\tPOSTGRES")
		for _, s := range statuses {
			fmt.Fprintf(w, "%s\t%d\t%v\t%v\t%s\t%d\t%s\t%s\n", s.Dataset, len(s.Refreshers),
				s.Backlog[queue.Urgent], s.Backlog[queue.Background], orDash(s.Feed), len(s.Hot), orDash(s.Filter), s.cells())
		}
		fmt.Fprintln(w, "\nJobs are waiting/running/retrying. Reads, loads and Postgres's time are the whole fleet's, over 10 s.")
		if len(names) == 0 {
			fmt.Fprintln(w, "No refresher is alive.")
		} else {
			fmt.Fprintln(w, "Refreshers:", strings.Join(slices.Compact(names), ", "))
		}
		for _, m := range memory {
			if m.Max > 0 {
				fmt.Fprintf(w, "Redis%s uses %d%% of its maxmemory.\n", when(m.Node != "", " "+m.Node), 100*m.Used/m.Max)
			}
		}
		for _, s := range statuses {
			s.writeWarnings(w)
		}
		writeMarks(w, statuses)
	})
}

func (s datasetStatus) writeWarnings(w io.Writer) {
	if len(s.Outdated) > 0 {
		fmt.Fprintf(w, "Outdated for %s, and standing by: %s\n", s.Dataset, strings.Join(s.Outdated, ", "))
	}
	if s.Evicted != nil {
		fmt.Fprintf(w, "Keys of %s were evicted %v ago, because Redis was nearly full.\n", s.Dataset, *s.Evicted)
	}
	switch {
	case s.Feed == nil:
	case s.Feed.Silent:
		fmt.Fprintf(w, "The change feed of %s is silent, so its values are served as stale, and reloaded when they are read.\n", s.Dataset)
	case s.Feed.Trouble != "":
		fmt.Fprintf(w, "The change feed marks %s as a whole for now: %s\n", s.Dataset, shownName(s.Feed.Trouble))
	}
	if s.Ranking != nil && s.Ranking.Pause > 0 {
		fmt.Fprintf(w, "The budget for rebuilds of %s is spent for another %v, so its marked boards are served as stale.\n", s.Dataset, s.Ranking.Pause)
	}
	if s.GainsLittle {
		fmt.Fprintf(w, "Caching gains little for %s, which loads %.2f keys for each read.\n", s.Dataset, *s.LoadsPerRead)
	}
}

// lookAtMemory leaves out a master whose INFO fails.
func (a *app) lookAtMemory(ctx context.Context) []memoryStatus {
	all := []memoryStatus{}
	masters, _ := a.process.Conn.Masters(ctx)
	for _, master := range masters {
		if info, err := master.Info(ctx, "memory"); err == nil {
			memory := maintenance.ReadMemory(info)
			all = append(all, memoryStatus{master.Address, memory.Used, memory.Max})
		}
	}
	return all
}

func orDash[T fmt.Stringer](value *T) string {
	if value == nil {
		return "-"
	}
	return (*value).String()
}

func (a *app) lookAtDataset(ctx context.Context, def definition) (datasetStatus, error) {
	s := datasetStatus{Dataset: def.Name, Refreshers: []string{}, Outdated: []string{}, Backlog: map[queue.Priority]backlog{}}
	data, err := a.attach(ctx, def)
	if err != nil {
		return s, err
	}
	state := data.State.State()
	s.Feed = lookAtFeed(def, data)
	if state.Ranking || def.isRanking() {
		s.Ranking = &rankingStatus{}
		if data.State.RebuildsPaused() {
			s.Ranking.Pause = inSeconds(state.RebuildsFrom.Sub(data.Clock.Now()))
		}
	}
	for _, refresher := range state.Refreshers {
		s.Refreshers = append(s.Refreshers, refresher.Name)
	}
	if at := state.Done[fleet.Evict]; at != 0 {
		s.Evicted = new(inSeconds(data.Clock.Now().Sub(at)))
	}
	for _, refresher := range state.Outdated {
		s.Outdated = append(s.Outdated, refresher.Name)
	}
	slices.Sort(s.Refreshers)
	slices.Sort(s.Outdated)
	for _, priority := range queue.Priorities() {
		b, err := a.process.Jobs.Backlog(ctx, def.Name, priority)
		if err != nil {
			return s, err
		}
		s.Backlog[priority] = backlog{b.Waiting, b.Running, b.Retrying, inSeconds(b.Age)}
	}
	if def.Bloom != nil || state.FilterLabel != "" {
		filter, err := lookAtFilter(ctx, data)
		if err != nil {
			return s, err
		}
		s.Filter = &filter
	}
	if s.Marks, err = a.lookAtMarks(ctx, def.Name); err != nil {
		return s, err
	}
	s.Hot, err = a.lookAtHotKeys(ctx, def, data)
	return s, err
}

// lookAtFeed returns nil for a dataset that is not watched.
func lookAtFeed(def definition, data *engine.Dataset) *feedStatus {
	state, now := data.State.State(), data.Clock.Now()
	switch {
	case state.MaxLag != 0:
		return &feedStatus{Lag: new(inSeconds(now.Sub(state.Followed))), Silent: data.State.Unfollowed(), Trouble: state.Trouble}
	case state.CaughtUp != 0: // The refreshers of an older release report only this.
		return &feedStatus{Lag: new(inSeconds(now.Sub(state.CaughtUp)))}
	case def.Watched():
		return &feedStatus{}
	}
	return nil
}

func lookAtFilter(ctx context.Context, data *engine.Dataset) (filterStatus, error) {
	state := data.State.State()
	trusted := state.TrustsFilter(data.Clock.Now())
	filter, err := data.Filter.Status(ctx, state.FilterLabel)
	return filterStatus{trusted && filter.Whole, filter.Bytes, filter.Rate}, err
}
