package maintenance

import (
	"context"
	"errors"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// sweep is one scan of the keys under the prefix.
type sweep struct {
	process  *engine.Process
	began    envelope.Time
	datasets map[string]*sweptDataset
	found    []string // the datasets whose state it has come across
}

type sweptDataset struct {
	*engine.Dataset
	generation envelope.Generation // as of the sweep's start
	hot        map[string]bool
	kept       int // main keys that stay
}

// verdict is what a sweep does with an envelope.
type verdict uint8

const (
	keep verdict = iota
	dropCopies
	drop
)

// newSweep needs datasets that have just been polled.
func newSweep(ctx context.Context, process *engine.Process, datasets []*engine.Dataset) (*sweep, error) {
	s := &sweep{process: process, began: process.Conn.Clock.Now(), datasets: map[string]*sweptDataset{}}
	hot, err := process.HotKeys(ctx, datasets)
	for i, d := range datasets {
		s.datasets[d.State.Name] = &sweptDataset{Dataset: d, generation: d.State.State().Generation, hot: idSet(hot[i])}
	}
	return s, err
}

func idSet(keys []hotset.Key) map[string]bool {
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[key.ID] = true
	}
	return set
}

// run sweeps every page of keys. It sleeps as long as each page took, to leave Redis to others.
func (s *sweep) run(ctx context.Context) error {
	began := time.Now()
	for keys, err := range s.process.Conn.Scan(ctx, s.process.Conn.Prefix+"*") {
		if err == nil {
			err = s.sweepPage(ctx, keys)
		}
		if err != nil {
			return err
		}
		background.Sleep(ctx, time.Since(began))
		began = time.Now()
	}
	return nil
}

// decide drops an envelope that is damaged, invalidated or unread for its
// retention, and the copies of one that is neither hot nor pinned.
func (s *sweep) decide(d *sweptDataset, id, head string) (verdict, envelope.Header) {
	h, damage := envelope.ParseHeader(head)
	switch {
	case damage != nil, isInvalidated(&h, d.generation, s.began):
		return drop, h
	case s.began >= h.SweepAt() && (d.Loader == nil || !d.Loader.ExemptFromSweep(id, &h)):
		return drop, h
	case h.Copies > 0 && !d.hot[id] && (d.Loader == nil || !d.Loader.Pinned(id)) && h.Version < s.began:
		return dropCopies, h
	}
	return keep, h
}

// isInvalidated reports whether InvalidateAll has invalidated an envelope, given the
// generation as of some time. An envelope that was stored after that time does not
// count, since its generation may be newer than g.
func isInvalidated(h *envelope.Header, g envelope.Generation, asOf envelope.Time) bool {
	return !g.Includes(h.Generation) && h.Loaded < asOf.Add(-fleet.Heartbeat/10)
}

func (s *sweep) sweepPage(ctx context.Context, keys []string) error {
	type page struct {
		keys, ids []string
		copies    []int
	}
	pages := map[*sweptDataset]*page{}
	boards := map[*sweptDataset][]string{}
	for _, key := range keys {
		if name, ok := stateOwner(s.process.Conn, key); ok {
			s.found = append(s.found, name)
		} else if owner, ok := board.Owner(s.process.Conn, key); ok {
			if entry, ok := parseEntryKey(s.process.Conn, owner); ok && s.datasets[entry.dataset] != nil {
				boards[s.datasets[entry.dataset]] = append(boards[s.datasets[entry.dataset]], entry.id)
			}
		} else if entry, ok := parseEntryKey(s.process.Conn, key); ok && s.datasets[entry.dataset] != nil {
			d := s.datasets[entry.dataset]
			if pages[d] == nil {
				pages[d] = new(page)
			}
			p := pages[d]
			p.keys, p.ids, p.copies = append(p.keys, key), append(p.ids, entry.id), append(p.copies, entry.copy)
		}
	}
	for d, ids := range boards {
		if err := d.Boards.Tidy(ctx, ids, d.State.State().Ranking); err != nil {
			return err
		}
	}
	for d, p := range pages {
		if err := s.sweepKeys(ctx, d, p.keys, p.ids, p.copies); err != nil {
			return err
		}
	}
	return nil
}

// sweepKeys decides on each key by its main key. copies has zero for a main key.
func (s *sweep) sweepKeys(ctx context.Context, d *sweptDataset, keys, ids []string, copies []int) error {
	heads, err := d.Entries.Peek(ctx, ids)
	if err != nil {
		return err
	}
	var doomed, doomedHeads, orphans, gone []string
	cooled := map[string]uint8{}
	for i, head := range heads {
		verdict, h := s.decide(d, ids[i], head)
		switch {
		case copies[i] > 0:
			if verdict != keep || copies[i] > int(h.Copies) {
				orphans = append(orphans, keys[i])
			}
		case head == "":
		case verdict == drop:
			doomed, doomedHeads, gone = append(doomed, keys[i]), append(doomedHeads, head), append(gone, ids[i])
		case verdict == dropCopies:
			cooled[ids[i]] = 0
			d.kept++
		default:
			d.kept++
		}
	}
	// A real copy has a header that counts copies. Any other envelope here is a main key
	// of another fleet, whose prefix ends in this dataset's name.
	if heads, err = s.process.Store.Peek(ctx, orphans); err != nil {
		return err
	}
	for i, head := range heads {
		if h, _ := envelope.ParseHeader(head); h.Copies > 0 {
			doomed, doomedHeads = append(doomed, orphans[i]), append(doomedHeads, "")
		}
	}
	removed, err := s.process.Store.Remove(ctx, doomed, doomedHeads)
	if err != nil {
		return err
	}
	d.Reporter.Count(dataset.KeySwept, removed)
	d.kept += len(doomed) - removed
	return errors.Join(d.Entries.SetCopies(ctx, store.Unpin, cooled), d.forget(ctx, gone))
}

// forget removes what Redis holds beside the envelopes of ids, if those have gone.
func (d *sweptDataset) forget(ctx context.Context, ids []string) (err error) {
	if d.State.State().Ranking {
		err = d.Boards.Tidy(ctx, ids, true)
	}
	return errors.Join(err, d.Index.Prune(ctx, ids))
}
