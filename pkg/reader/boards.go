package reader

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/maypok86/otter/v2"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

var errNoBoard = fmt.Errorf("%w to keep the board; is it evicting keys at maxmemory?", redisconn.ErrRedis)

// boardReader answers questions about a ranking's boards. It first reads a board's envelope as any other
// value, which sees to its builds, its lag and Latest. It then asks Redis for the rows, unless it has them as a page.
type boardReader struct {
	*Reader[string, board.Info]
	decode board.Decoder
	pages  *otter.Cache[pageKey, *page] // nil without a local cache
	share  *share
}

type pageKey struct {
	id          string
	first, last int
}

// page is a decoded answer. Each change to a board gives its envelope a greater version,
// so a page is current for as long as the local cache knows of none greater than its own.
type page struct {
	size            int
	rows            any
	version, loaded envelope.Time // of the envelope at the moment of the answer
	epoch           uint32        // as in an entry
	weight          uint32
}

// ForBoards returns the reader of a ranking's envelopes, whose keys are ids as Redis has them,
// and the function that answers questions. It is for package ranking, the command and its gateway.
func (p clientParts) ForBoards(source dataset.Source, decode board.Decoder) (*Reader[string, board.Info], board.Read, error) {
	ds, err := spec.Of(source)
	if err != nil {
		return nil, nil, err
	}
	envelopes, err := newReader[string, board.Info](p.client, ds, ds.Key.IDCodec(), true, nil)
	if err != nil {
		return nil, nil, err
	}
	r := &boardReader{Reader: envelopes, decode: decode}
	if r.fake != nil {
		return envelopes, r.askFake, nil
	}
	if r.local != nil {
		r.pages = otter.Must(&otter.Options[pageKey, *page]{
			MaximumWeight: uint64(p.client.cfg.LocalBytes),
			Weigher:       func(_ pageKey, p *page) uint32 { return p.weight },
		})
		r.share = p.client.budget.add(r.pages)
	}
	return envelopes, r.ask, nil
}

func (r *boardReader) ask(ctx context.Context, id string, q board.Question) (board.Result, error) {
	wasCutOff := r.cutOff()
	a, p, err := r.find(ctx, id, q)
	// Redis has lost the board and kept its envelope, or the local cache has missed its removal.
	for try := 1; errors.Is(err, errNoBoard) && try < maxWaits; try++ {
		a, p, err = r.find(ctx, id, q)
	}
	// Rows that do not fit the type may be those of an earlier query, so the read waits for their rebuild.
	if errors.Is(err, ErrSchema) && a.entry.header.Generation != r.data.State.Generation().Current {
		a, p, err = r.find(Latest(ctx), id, q)
	}
	if err != nil {
		a.source = fromNowhere
	}
	if r.counter.count(a.source) {
		r.sample(id, a.entry)
	}
	if err != nil {
		return board.Result{}, err
	}
	served, _ := r.describe(a, wasCutOff) // Its only error would be that the board is empty.
	return board.Result{
		Size: p.size, Rows: p.rows, Shared: p.weight > 0,
		Age: served.Age, FreshFor: served.FreshFor, Stale: served.Stale, Source: dataset.Event(served.Source),
	}, nil
}

// find reads the board's envelope, and then the rows.
func (r *boardReader) find(ctx context.Context, id string, q board.Question) (answer[board.Info], *page, error) {
	a := answer[board.Info]{entry: r.hit(ctx, id), source: FromLocal}
	if a.entry == nil {
		a = r.readOne(ctx, id)
	}
	var p *page
	err := a.entry.err
	switch {
	case err == nil:
		p, err = r.rows(ctx, id, q, &a)
	case errors.Is(err, ErrNotFound):
		p = new(page)
		p.rows, _, err = r.decode(new(board.Answer))
	default:
		return a, nil, err
	}
	if err != nil {
		err = r.readError(id, classify(err))
	}
	return a, p, err
}

// rows answers a question about a board whose envelope may be served. It records in a where they came from.
func (r *boardReader) rows(ctx context.Context, id string, q board.Question, a *answer[board.Info]) (*page, error) {
	first, last, isPage := q.Places()
	if !isPage || r.pages == nil {
		found, err := r.fromBoard(ctx, ctx, id, q, a)
		if err != nil {
			return nil, err
		}
		rows, _, err := r.decodeWithin(ctx, &found)
		return &page{size: found.Size, rows: rows}, err
	}

	key, h := pageKey{id, first, last}, &a.entry.header
	old, _ := r.pages.GetIfPresent(key)
	if old.has(h.Version, r.local.epoch.Load()) {
		r.share.reads.Add(1)
		return old, nil
	}
	if old == nil || old.loaded != h.Loaded || load.LatestOf(ctx) != nil {
		return r.newPage(ctx, ctx, key, q, a)
	}
	// An outdated page is still better than none, as an old value is.
	if !r.data.Topic.CutOff() {
		limited, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		p, err := r.newPage(ctx, limited, key, q, a)
		if err == nil || ctx.Err() != nil || lacksRoom(err) || errors.Is(err, errNoBoard) || errors.Is(err, ErrSchema) || errors.Is(err, ErrBadKey) {
			return p, err
		}
	}
	a.source, a.unconfirmed = FromLocal, true
	return old, nil
}

// decodeWithin decodes an answer if the account of ctx has room for that.
func (r *boardReader) decodeWithin(ctx context.Context, found *board.Answer) (rows any, bytes int, err error) {
	// Decoded rows are larger than stored ones, and grow in steps.
	const expansion = 6
	account, room := memory.AccountOf(ctx), expansion*found.Bytes()
	if err := account.Take(room); err != nil {
		return nil, 0, err
	}
	defer account.Give(room)
	return r.decode(found)
}

// has reports whether a page, which may be nil, has every change up to a version.
func (p *page) has(version envelope.Time, epoch uint32) bool {
	return p != nil && p.epoch == epoch && p.version >= version
}

// fromBoard asks Redis, and waits until wait ends. If the board is missing, it removes the envelope, so that the next read builds it.
func (r *boardReader) fromBoard(ctx, wait context.Context, id string, q board.Question, a *answer[board.Info]) (board.Answer, error) {
	found, err := r.data.Boards.Ask(wait, id, a.entry.value.Member, q)
	if a.source == FromLocal {
		a.source = FromRedis
	}
	h, _ := envelope.ParseHeader(found.Header)
	switch known := a.entry.header.Version; {
	case found.Missing:
		err = errNoBoard
		if found.Header != "" {
			err = errors.Join(err, r.data.Entries.Discard(ctx, id, found.Header))
		}
		r.data.Topic.Hear(notify.Announcement{Kind: notify.Removed, ID: id, Version: max(h.Version, known) + 1, Estimated: true})
	case h.Version > known:
		// The announcement is still on its way. Until it came, a cached page would go back behind this answer.
		r.data.Topic.Hear(notify.Announcement{Kind: notify.Extended, ID: id, Version: h.Version, Raw: found.Header, Replaced: h.Loaded})
	}
	return found, err
}

// newPage asks Redis for a page and caches it, unless another read has cached one that is as new.
func (r *boardReader) newPage(ctx, wait context.Context, key pageKey, q board.Question, a *answer[board.Info]) (*page, error) {
	epoch := r.local.epoch.Load()
	found, err := r.fromBoard(ctx, wait, key.id, q, a)
	if err != nil {
		return nil, err
	}
	h, noEnvelope := envelope.ParseHeader(found.Header)
	if kept, _ := r.pages.GetEntryQuietly(key); noEnvelope == nil && kept.Value.has(h.Version, epoch) {
		return kept.Value, nil
	}
	rows, bytes, err := r.decodeWithin(ctx, &found)
	p := &page{size: found.Size, rows: rows, version: h.Version, loaded: h.Loaded, epoch: epoch}
	if err != nil || noEnvelope != nil {
		return p, err
	}
	p.weight = uint32(min(entryOverhead+len(key.id)+bytes, math.MaxInt32))
	r.pages.Compute(key, func(old *page, _ bool) (*page, otter.ComputeOp) {
		if old.has(p.version, epoch) {
			return old, otter.CancelOp
		}
		return p, otter.WriteOp
	})
	r.share.filled.Add(uint64(p.weight))
	return p, nil
}
