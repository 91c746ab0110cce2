package command

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func (a *app) hotCommand() *cobra.Command {
	return a.printing(&cobra.Command{
		Use:   "hot [DATASET]",
		Short: "List the hot keys, with their rates, copies and nodes",
		Long: `List the detected and the pinned hot keys, with their rates, copies and nodes.
A pinned key has a rate only while it is also detected.`,
		Example: `  refresher hot
  refresher hot sku --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeDataset,
	}, a.hot)
}

type hotKey struct {
	Dataset string   `json:"dataset"`
	ID      string   `json:"id"`
	Rate    int      `json:"reads_per_second"`
	Pinned  bool     `json:"pinned"`
	Copies  int      `json:"copies"`
	Nodes   []string `json:"nodes"` // the masters that serve it; none without a cluster
}

func (a *app) hot(ctx context.Context, args []string) error {
	defs, err := a.chosen(args)
	if err != nil {
		return err
	}
	keys := []hotKey{}
	for _, def := range defs {
		data, err := a.attach(ctx, def)
		if err != nil {
			return err
		}
		own, err := a.lookAtHotKeys(ctx, def, data)
		if err != nil {
			return err
		}
		keys = append(keys, own...)
	}
	slices.SortStableFunc(keys, func(a, b hotKey) int { return cmp.Compare(b.Rate, a.Rate) })
	return a.print(map[string][]hotKey{"keys": keys}, func(w io.Writer) {
		if len(keys) == 0 {
			fmt.Fprintln(w, "No key is hot.")
			return
		}
		fmt.Fprintln(w, "DATASET\tID\tREADS/S\tWHY\tCOPIES\tNODES")
		for _, k := range keys {
			rate, why := "-", "detected"
			if k.Rate > 0 {
				rate = fmt.Sprint(k.Rate)
			}
			if k.Pinned {
				why = "pinned"
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%d\t%s\n", k.Dataset, shown(k.ID), rate, why, k.Copies, cmp.Or(strings.Join(k.Nodes, " "), "-"))
		}
	})
}

func (a *app) lookAtHotKeys(ctx context.Context, def definition, data *engine.Dataset) ([]hotKey, error) {
	detected, err := data.HotSet.List(ctx)
	if err != nil {
		return nil, err
	}
	var ids []string
	rates := map[string]int{}
	for _, count := range detected {
		ids, rates[count.ID] = append(ids, count.ID), count.Rate
	}
	for _, id := range def.Hot.IDs {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	topology, err := a.process.Conn.AwaitTopology(ctx)
	if err != nil {
		return nil, err
	}
	heads, err := data.Entries.Peek(ctx, ids)
	keys := make([]hotKey, len(heads))
	for i, head := range heads {
		id := ids[i]
		h, _ := envelope.ParseHeader(head) // a key that is not cached has no copies
		keys[i] = hotKey{
			Dataset: def.Name, ID: def.Key.Format(id), Rate: rates[id], Pinned: slices.Contains(def.Hot.IDs, id),
			Copies: int(h.Copies), Nodes: servingNodes(topology, data.Entries, id, h.Copies),
		}
	}
	return keys, err
}

// servingNodes returns the masters of a key's copies, or its own if it has none.
func servingNodes(t *redisconn.Topology, entries *store.Entries, id string, copies uint8) []string {
	if len(t.Masters) == 0 {
		return []string{}
	}
	if copies == 0 {
		return []string{nodeOf(t, entries.Key(id))}
	}
	var nodes []string
	for _, onOneMaster := range entries.Router.Spread(id, copies) {
		nodes = append(nodes, nodeOf(t, onOneMaster[0]))
	}
	slices.Sort(nodes)
	return nodes
}

// nodeOf returns the address of a key's master; nothing without a cluster.
func nodeOf(t *redisconn.Topology, key string) string {
	if len(t.Masters) == 0 {
		return ""
	}
	return t.Masters[t.Master(key)]
}
