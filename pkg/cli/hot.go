package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/rebuild"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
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
		loader, err := a.attach(ctx, def)
		if err != nil {
			return err
		}
		own, err := lookAtHotKeys(ctx, def, loader)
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

func lookAtHotKeys(ctx context.Context, def definition, loader *rebuild.Loader) ([]hotKey, error) {
	detected, err := loader.Data.HotKeys(ctx)
	if err != nil {
		return nil, err
	}
	var ids []string
	rates := map[string]int{}
	for _, count := range detected {
		ids, rates[count.Key] = append(ids, count.Key), count.N
	}
	for _, id := range def.Hot.IDs {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	topology, err := loader.Store.Topology(ctx)
	if err != nil {
		return nil, err
	}
	heads, err := loader.Data.Peek(ctx, ids)
	keys := make([]hotKey, len(heads))
	for i, head := range heads {
		id := ids[i]
		h, _ := envelope.ParseHeader(head) // a key that is not cached has no copies
		keys[i] = hotKey{
			Dataset: def.Name, ID: def.Key.Format(id), Rate: rates[id], Pinned: slices.Contains(def.Hot.IDs, id),
			Copies: int(h.Copies), Nodes: servingNodes(topology, loader.Data.Key(id), int(h.Copies)),
		}
	}
	return keys, err
}

// servingNodes returns the masters of a key's copies, or its own if it has none.
func servingNodes(t *hotkey.Topology, key string, copies int) []string {
	if len(t.Masters) == 0 {
		return []string{}
	}
	if copies == 0 {
		return []string{nodeOf(t, key)}
	}
	var nodes []string
	for _, onOneMaster := range t.Spread(key, copies) {
		nodes = append(nodes, nodeOf(t, onOneMaster[0]))
	}
	slices.Sort(nodes)
	return nodes
}

// nodeOf returns the address of a key's master; nothing without a cluster.
func nodeOf(t *hotkey.Topology, key string) string {
	if len(t.Masters) == 0 {
		return ""
	}
	return t.Masters[t.Master(key)]
}
