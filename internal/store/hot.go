package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

const (
	// MaxHotKeys is the most detected hot keys that a dataset has at once.
	MaxHotKeys = 1024
	// hotHold is how long a key stays hot after it last had half of the threshold.
	hotHold = 10 * time.Second
)

// ReportReads adds a reader's counts to the fleet's. It gives copies to the keys
// that have reached threshold reads a second, and takes them from those that
// have cooled; with no counts it does only that. It returns how many reports
// the fleet made in the last second.
func (d *Dataset) ReportReads(ctx context.Context, threshold int, counts []hotkey.Count[string]) (reports int, err error) {
	now := time.UnixMicro(int64(d.s.Now()))
	args := []any{1 - float64(now.Nanosecond())/1e9, threshold, MaxHotKeys, hotHold.Milliseconds()}
	for _, c := range counts {
		args = append(args, c.Key, c.N)
	}
	keys := []string{d.readsKey(now.Unix()), d.readsKey(now.Unix() - 1), d.hotKey(), d.hotRatesKey()}
	reply, err := d.s.eval(ctx, d.s.scripts.reportReads, keys, args...)
	if err != nil {
		return 0, err
	}
	t, err := d.s.Topology(ctx)
	if err != nil {
		return 0, err
	}
	var ids []string
	var copies []uint8
	for _, verdict := range reply[1:] {
		// On one server, copies would gain nothing.
		if id := verdict[1:]; verdict[0] == 'c' {
			ids, copies = append(ids, id), append(copies, 0)
		} else if len(t.Masters) > 1 || d.s.readsReplicas() {
			ids, copies = append(ids, id), append(copies, uint8(t.Cover(d.Key(id), envelope.MaxCopies)))
		}
	}
	return int(integer(reply[0])), d.SetCopies(ctx, Traffic, ids, copies)
}

// HotKeys returns the detected hot keys with their reads a second, hottest first.
func (d *Dataset) HotKeys(ctx context.Context) ([]hotkey.Count[string], error) {
	ids, err := d.s.liveMembers(ctx, d.hotKey(), int64(d.s.Now())/1000)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	rates, err := redisconn.Call(ctx, func(ctx context.Context) (map[string]string, error) {
		return d.s.rdb.HGetAll(ctx, d.hotRatesKey()).Result()
	})
	hot := mapped(ids, func(id string) hotkey.Count[string] { return hotkey.Count[string]{Key: id, N: int(integer(rates[id]))} })
	slices.SortFunc(hot, func(a, b hotkey.Count[string]) int { return cmp.Compare(b.N, a.N) })
	return hot, err
}
