package command

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func (a *app) inspectCommand() *cobra.Command {
	return a.printing(&cobra.Command{
		Use:   "inspect DATASET [ID]",
		Short: "Show one key's age, lag, version, copies, lease and value",
		Long: `Show one key's age, lag, version, copies, lease and value. Unlike get, it causes no load.
For a ranking, it shows the size of the board in place of a value.`,
		Example: `  refresher inspect sku 1001
  refresher inspect feed eu/de --json`,
		Args:              cobra.MatchAll(needsDataset, cobra.MaximumNArgs(2)),
		ValidArgsFunction: a.completeDataset,
	}, a.inspect)
}

type inspection struct {
	Dataset  string       `json:"dataset"`
	ID       string       `json:"id"`
	Key      string       `json:"key"`
	Node     string       `json:"node,omitempty"`
	State    keyState     `json:"state"`
	Rejected bool         `json:"rejected_by_filter"`
	Lease    string       `json:"lease"` // free, held or failed
	Failure  string       `json:"lease_error,omitempty"`
	Entry    *storedEntry `json:"entry"` // nil if the key is missing or damaged
	Silent   bool         `json:"feed_silent"`
}

type storedEntry struct {
	Version  envelope.Time   `json:"version"`
	Age      seconds         `json:"age_seconds"`
	TTL      seconds         `json:"ttl_seconds"`
	MaxStale seconds         `json:"max_stale_seconds"`
	Retain   seconds         `json:"retain_seconds"`
	Marked   bool            `json:"refresh_requested"`
	Changed  *commitMark     `json:"changed"` // nil unless a commit has marked it
	Absent   bool            `json:"absent"`
	Pinned   bool            `json:"pinned"`
	Bytes    int             `json:"bytes"`
	Copies   []storedCopy    `json:"copies"`
	Value    json.RawMessage `json:"value"` // nil for a board
	Board    *storedBoard    `json:"board,omitempty"`
}

type storedBoard struct {
	Members int `json:"members"`
	Bytes   int `json:"estimated_bytes"`
}

// commitMark is the first mark that a watched commit has made of a value.
type commitMark struct {
	Whole  bool      `json:"whole"` // it was marked with its dataset, and not by its key
	Since  time.Time `json:"since"` // when the value was last known to be right
	Lag    seconds   `json:"lag_seconds"`
	MaxLag seconds   `json:"max_lag_seconds"`
	Late   bool      `json:"late"`
}

type storedCopy struct {
	Key     string `json:"key"`
	Node    string `json:"node,omitempty"`
	Current bool   `json:"current"`
}

func (a *app) inspect(ctx context.Context, args []string) error {
	def, ids, err := a.named(args)
	if err != nil {
		return err
	}
	data, err := a.attachForValues(ctx, def)
	if err != nil {
		return err
	}
	result, err := a.lookAtKey(ctx, data, ids[0])
	if err != nil {
		return err
	}
	if def.isRanking() && result.Entry != nil {
		weights, err := data.Boards.Weigh(ctx, ids)
		if err != nil {
			return err
		}
		result.Entry.Value = nil
		result.Entry.Board = &storedBoard{weights[0].Members, weights[0].Bytes}
	}
	return a.print(result, result.write)
}

func (a *app) lookAtKey(ctx context.Context, data *engine.Dataset, id string) (*inspection, error) {
	raw, lease, err := readWithLease(ctx, data, id)
	if err != nil {
		return nil, err
	}
	c, err := openKey(data, raw)
	if err != nil {
		return nil, err
	}
	topology, err := a.process.Conn.AwaitTopology(ctx)
	if err != nil {
		return nil, err
	}
	key, shared := data.Entries.Key(id), data.State.State()
	in := &inspection{
		Dataset: data.Def.Name, ID: data.Def.Key.Format(id), Key: key, Node: nodeOf(topology, key), State: c.state,
		Rejected: c.state == missing && shared.TrustsFilter(data.Clock.Now()) && data.Filter.Rejects(ctx, shared.FilterLabel, []string{id})[0], Lease: "free",
		Silent: data.State.Unfollowed(),
	}
	if lease.Status == store.Held {
		in.Lease = "held"
	} else if lease.Err != nil {
		in.Lease, in.Failure = "failed", lease.Err.Error()
	}
	if c.state == missing || c.state == damaged {
		return in, nil
	}
	h := &c.header
	in.Entry = &storedEntry{
		Version: h.Version, Age: inSeconds(data.Clock.Now().Sub(h.Loaded)),
		TTL: inSeconds(h.TTL), MaxStale: inSeconds(h.MaxStale), Retain: inSeconds(h.Retain),
		Marked: h.Marked, Changed: commitMarkOf(data, h), Absent: h.Absent, Pinned: h.Pinned,
		Bytes: len(raw), Copies: []storedCopy{},
	}
	if in.Entry.Value, err = codec.AppendJSON(nil, c.payload); err != nil {
		return nil, err
	}
	copies, err := data.Entries.Copies(ctx, id, h)
	for _, one := range copies {
		in.Entry.Copies = append(in.Entry.Copies, storedCopy{one.Key, nodeOf(topology, one.Key), one.Current})
	}
	return in, err
}

func commitMarkOf(data *engine.Dataset, h *envelope.Header) *commitMark {
	now := data.Clock.Now()
	s := data.State.Judge(h, now)
	if s.LagFrom == 0 {
		return nil
	}
	return &commitMark{
		Whole: s.LagFrom != h.LagFrom, Since: time.UnixMicro(int64(s.LagFrom)).UTC(),
		Lag: inSeconds(now.Sub(s.LagFrom)), MaxLag: inSeconds(data.State.MaxLag()), Late: s.Late,
	}
}

// readWithLease returns a key's bytes and its lease. It fails if either is not ours.
func readWithLease(ctx context.Context, data *engine.Dataset, id string) (string, store.Lease, error) {
	for {
		reads := []store.Read{{ID: id}}
		if data.Entries.Get(ctx, reads); reads[0].Err != nil {
			return "", store.Lease{}, reads[0].Err
		}
		// Since is the earliest time there is, so that any failure still on record shows.
		leases, err := data.Entries.Inquire(ctx, data.State.Generation().Current, []store.Inquiry{{ID: id, Seen: store.LoadedAt(reads[0].Raw), Since: 1}})
		switch {
		case err != nil:
			return "", store.Lease{}, err
		case errors.Is(leases[0].Err, envelope.ErrForeign):
			return "", store.Lease{}, leases[0].Err
		case leases[0].Status != store.Changed:
			return reads[0].Raw, leases[0], nil
		}
	}
}

func (in *inspection) write(w io.Writer) {
	e := cmp.Or(in.Entry, &storedEntry{})
	fmt.Fprintf(w, "key\t%s%s\n", shown(in.Key), when(in.Node != "", " on "+in.Node))
	fmt.Fprintf(w, "state\t%s%s%s%s%s\n", in.State, when(in.Rejected, ", and the filter knows that it has no row"),
		when(e.Absent, ", known to have no row"), when(e.Marked && e.Changed == nil, ", refresh requested"), when(e.Pinned, ", pinned"))
	if c := e.Changed; c != nil {
		how := "by its key"
		if c.Whole {
			how = "with its whole dataset"
		}
		fmt.Fprintf(w, "marked\tby a commit, %s; last known to be right at %s\n", how, c.Since.Format("2006-01-02 15:04:05.000 MST"))
		fmt.Fprintf(w, "lag\t%v (max_lag %v)%s\n", c.Lag, c.MaxLag, when(c.Late, ", late: a read waits briefly for its load"))
	}
	if in.Silent {
		fmt.Fprintln(w, "feed\tsilent, so a commit may have gone unmarked, and reads count the value as stale")
	}
	fmt.Fprintf(w, "lease\t%s%s\n", in.Lease, when(in.Failure != "", ": "+shown(in.Failure)))
	if in.Entry == nil {
		return
	}
	size := counted(e.Bytes, "byte")
	if e.Board != nil {
		size = fmt.Sprintf("%s, about %d kB", counted(e.Board.Members, "member"), (e.Board.Bytes+999)/1000)
	}
	fmt.Fprintf(w, "age\t%v%s (ttl %v, max_stale %v, retain %v)\n", e.Age, when(e.Board != nil, " since its last build"), e.TTL, e.MaxStale, e.Retain)
	fmt.Fprintf(w, "version\t%d\nsize\t%s\ncopies\t%d\n", e.Version, size, len(e.Copies))
	for _, c := range e.Copies {
		fmt.Fprintf(w, "\t%s%s%s\n", shown(c.Key), when(c.Node != "", " on "+c.Node), when(!c.Current, " (outdated, so not served)"))
	}
	if e.Board == nil {
		fmt.Fprintf(w, "value\t%s\n", e.Value)
	}
}
