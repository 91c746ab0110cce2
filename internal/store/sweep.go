package store

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/hotkey"
)

// Verdict is what the sweeper does with an envelope.
type Verdict uint8

// The verdicts.
const (
	Keep Verdict = iota
	DropCopies
	Drop
)

// Sweep goes through the dataset's keys on every master. It applies judge to
// each envelope, and removes damaged envelopes and copies that their main key
// does not count. It rests as long as it works, and returns how many keys it removed.
func (d *Dataset) Sweep(ctx context.Context, judge func(id string, h *envelope.Header) Verdict) (removed int, err error) {
	began := time.Now()
	for names, err := range d.scan(ctx) {
		if err != nil {
			return removed, err
		}
		n, err := d.sweepPage(ctx, names, judge)
		if removed += n; err != nil {
			return removed, err
		}
		background.Sleep(ctx, time.Since(began))
		began = time.Now()
	}
	return removed, nil
}

func (d *Dataset) sweepPage(ctx context.Context, names []string, judge func(string, *envelope.Header) Verdict) (int, error) {
	var ids []string
	var copies []int // zero for a main key
	for _, name := range names {
		// Ids hold no colon, so any other key belongs to a longer prefix.
		id, suffix, isCopy := strings.Cut(name, ":")
		if n, _ := strconv.Atoi(suffix); !isCopy || (n > 0 && n <= envelope.MaxCopies && strconv.Itoa(n) == suffix) {
			ids, copies = append(ids, id), append(copies, n)
		}
	}
	heads, err := d.Peek(ctx, ids)
	if err != nil {
		return 0, err
	}
	doomed := items{shared: []any{usedAt}}
	var cooled, orphans []string
	for i, head := range heads {
		h, damage := envelope.ParseHeader(head)
		verdict := Drop
		if damage == nil {
			verdict = judge(ids[i], &h)
		}
		switch {
		case copies[i] > 0:
			if verdict != Keep || copies[i] > int(h.Copies) {
				orphans = append(orphans, hotkey.CopyKey(d.Key(ids[i]), copies[i]))
			}
		case verdict == Drop && head != "":
			// A key that is read meanwhile stays.
			doomed.keys, doomed.args = append(doomed.keys, d.Key(ids[i])), append(doomed.args, timeBytes(head, usedAt))
		case verdict == DropCopies:
			cooled = append(cooled, ids[i])
		}
	}
	// An envelope that counts no copies is not one: it belongs to a prefix that ends in this dataset's name.
	if heads, err = d.s.evalEach(ctx, d.s.scripts.peek, items{keys: orphans}); err != nil {
		return 0, err
	}
	for i, head := range heads {
		if envelope.HasCopies(head) {
			doomed.keys, doomed.args = append(doomed.keys, orphans[i]), append(doomed.args, "")
		}
	}
	replies, err := d.s.evalEach(ctx, d.s.scripts.remove, doomed)
	if err != nil {
		return 0, err
	}
	return len(strings.Join(replies, "")), d.SetCopies(ctx, Unpin, cooled, make([]uint8, len(cooled)))
}
