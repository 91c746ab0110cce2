package feed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Changes is what some rows of the outbox say.
type Changes struct {
	IDs  []string // canonical, without repeats
	All  bool     // every key may have changed, as after a TRUNCATE
	More bool     // the limit was reached, so more rows may be waiting
}

// position says where undrained rows can be, so that a poll does not walk over
// the deleted rows that wait for VACUUM. Rows commit out of the order of their
// ids, so it is kept by transaction. The zero value covers the whole outbox.
type position struct {
	from    int64           // any row of this transaction or a later one
	pending map[int64]int64 // and the rows of these earlier ones, after this id
	since   time.Time       // when the whole outbox was last covered
}

// rescan is how long a position is trusted. A crash or a failover can hand out
// transaction ids again; a failed poll nearly always shows that first.
const rescan = 30 * time.Second

// page is one read of the outbox, in the order of (xid, id), with its snapshot.
type page struct {
	changes   Changes
	xids, ids []int64
	running   []int64 // transactions before horizon that had not ended
	horizon   int64   // no transaction from this one on had ended
}

// after returns the position once the rows of a page are deleted.
func (p position) after(read page) position {
	next := position{from: read.horizon, pending: map[int64]int64{}, since: p.since}
	if read.changes.More {
		xid, id := read.xids[len(read.xids)-1], read.ids[len(read.ids)-1]
		next.from = max(p.from, xid+1)
		maps.Copy(next.pending, p.pending)
		maps.DeleteFunc(next.pending, func(earlier, _ int64) bool { return earlier < xid })
		next.pending[xid] = id
	}
	for _, xid := range read.running {
		if xid < next.from {
			next.pending[xid] = 0
		}
	}
	return next
}

// Drain reads up to limit of d's rows from the outbox, taking no locks. If
// there are any, it calls apply, and deletes them once that has succeeded. A
// change can therefore be applied twice, but is never lost.
func (f *Feed) Drain(ctx context.Context, d *dataset.Dataset, limit int, apply func(context.Context, Changes) error) (Changes, error) {
	if limit < 1 {
		return Changes{}, fmt.Errorf("drain %d rows: the limit must be positive", limit)
	}
	f.mu.Lock()
	at := f.positions[d.Name]
	f.mu.Unlock()
	if time.Since(at.since) > rescan {
		at = position{since: time.Now()}
	}
	read, err := f.read(ctx, d, at, limit)
	if err == nil && read.horizon < at.from {
		at = position{since: time.Now()}
		read, err = f.read(ctx, d, at, limit)
	}
	if err == nil && len(read.ids) > 0 {
		if err := apply(ctx, read.changes); err != nil {
			return Changes{}, err
		}
		err = f.delete(ctx, d, read)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		delete(f.positions, d.Name)
		return Changes{}, feedError(ctx, d.Name, err)
	}
	f.positions[d.Name] = at.after(read)
	return read.changes, nil
}

// byIndex starts a batch whose query uses the outbox's index even when
// statistics say that it is empty, as they usually do.
func byIndex() *pgx.Batch {
	var batch pgx.Batch
	batch.Queue(`select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)`)
	return &batch
}

// readOutbox returns the snapshot, as the rows with the ids -1 and 0, and then the changes.
const readOutbox = `
	with running as (select pg_snapshot_xip(pg_current_snapshot())::text::bigint as xid),
	horizon as (select pg_snapshot_xmax(pg_current_snapshot())::text::bigint as xid)
	select xid, -1::bigint, null::text[] from horizon
	union all select xid, 0, null from running
	union all (
		select o.* from unnest($2::bigint[], $3::bigint[]) as pending(xid, id), lateral (
			select xid, id, key from %[1]s.outbox
			where dataset = $1 and xid = pending.xid and id > pending.id order by id limit $5) as o
		where pending.xid <> all (array(select xid from running))
		union all (
			select xid, id, key from %[1]s.outbox
			where dataset = $1 and xid >= $4 and xid < (select xid from horizon) order by xid, id limit $5)
		order by xid, id limit $5)`

func (f *Feed) read(ctx context.Context, d *dataset.Dataset, at position, limit int) (page, error) {
	xids := slices.AppendSeq([]int64{}, maps.Keys(at.pending))
	ids := make([]int64, len(xids))
	for i, xid := range xids {
		ids[i] = at.pending[xid]
	}
	var read page
	batch := byIndex()
	batch.Queue(fmt.Sprintf(readOutbox, f.schema), d.Name, xids, ids, at.from, limit).Query(func(rows pgx.Rows) error {
		return read.scan(rows, d.Key)
	})
	err := f.db.SendBatch(ctx, batch).Close()
	read.changes.More = len(read.ids) == limit
	return read, err
}

func (p *page) scan(rows pgx.Rows, key cachekey.Shape) error {
	var xid, id int64
	var columns []string
	seen := map[string]bool{}
	_, err := pgx.ForEachRow(rows, []any{&xid, &id, &columns}, func() error {
		switch id {
		case -1:
			p.horizon = xid
		case 0:
			p.running = append(p.running, xid)
		default:
			p.xids, p.ids = append(p.xids, xid), append(p.ids, id)
			if columns == nil {
				p.changes.All = true
			} else if changed, err := pgsql.ColumnsID(key, columns); err == nil && !seen[changed] {
				seen[changed] = true
				p.changes.IDs = append(p.changes.IDs, changed)
			}
		}
		return nil
	})
	return err
}

// delete looks each row up by itself; a join could be planned as a scan of the whole outbox.
func (f *Feed) delete(ctx context.Context, d *dataset.Dataset, read page) error {
	batch := byIndex()
	batch.Queue(fmt.Sprintf(`
		delete from %[1]s.outbox where ctid = any (array(
			select (select ctid from %[1]s.outbox where dataset = $1 and xid = done.xid and id = done.id)
			from unnest($2::bigint[], $3::bigint[]) as done(xid, id)))`, f.schema), d.Name, read.xids, read.ids)
	return f.db.SendBatch(ctx, batch).Close()
}
