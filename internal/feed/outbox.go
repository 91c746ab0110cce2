package feed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// The events that a trigger logs, beside INSERT and DELETE.
const (
	eventUpdate   = "UPDATE"
	eventTruncate = "TRUNCATE"
	// eventBulk stands for the rest of a transaction that has written maxKeys rows of the table.
	eventBulk = "BULK"
	// eventUnreadable is a write to a table that has lost a column which the trigger reads.
	eventUnreadable = "UNREADABLE"
)

// change is a row of the outbox: a write to a table, or an announced key if table is empty.
type change struct {
	xid, id  int64
	datasets []string // those that have yet to apply it

	key []*string // nil for every key

	table, event string
	columns      []string              // those that an UPDATE changed
	values       [2]map[string]*string // of the logged columns, before and after
}

// page is one read of the outbox, in the order of (xid, id), with its snapshot.
type page struct {
	changes []change
	full    bool    // more rows may be waiting
	running []int64 // transactions before horizon that had not ended
	horizon int64   // no transaction from this one on had ended
}

// position says where undrained rows can be, so that a poll does not walk over
// the deleted rows that wait for VACUUM. Rows commit out of the order of their
// ids, so it is kept by transaction. The zero value covers the whole outbox.
type position struct {
	from    int64           // any row of this transaction or a later one
	pending map[int64]int64 // and the rows of these earlier ones, after this id
	since   time.Time       // when the whole outbox was last covered
}

// after returns the position once the rows of a page are applied.
func (p position) after(read page) position {
	next := position{from: read.horizon, pending: map[int64]int64{}, since: p.since}
	if read.full {
		last := read.changes[len(read.changes)-1]
		next.from = max(p.from, last.xid+1)
		maps.Copy(next.pending, p.pending)
		maps.DeleteFunc(next.pending, func(earlier, _ int64) bool { return earlier < last.xid })
		next.pending[last.xid] = last.id
	}
	for _, xid := range read.running {
		if xid < next.from {
			next.pending[xid] = 0
		}
	}
	return next
}

// byIndex makes a query use the outbox's index even when statistics say that it is empty, as they
// usually do. One plan then fits all arguments, and planning would take longer than running it.
const byIndex = `select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), ` + planOnce

const planOnce = `set_config('plan_cache_mode', 'force_generic_plan', true)`

// readOutbox returns the snapshot, as the rows with the ids -1 and 0, and then the changes.
// A read of the whole outbox also looks past the horizon, where a restore can leave rows.
const readOutbox = `
	with running as (select pg_snapshot_xip(pg_current_snapshot())::text::bigint as xid),
	horizon as (select pg_snapshot_xmax(pg_current_snapshot())::text::bigint as xid),
	mine as not materialized (
		select xid, id, coalesce(datasets, array[dataset]), key, coalesce(source, ''), coalesce(event, ''), changed, old_values, new_values
		from %[1]s.outbox where coalesce(datasets, array[dataset]) && $1::text[])
	select xid, -1::bigint, null::text[], null::text[], '', '', null::text[], null::jsonb, null::jsonb from horizon
	union all select xid, 0, null, null, '', '', null, null, null from running
	union all (
		select o.* from unnest($2::bigint[], $3::bigint[]) as pending(xid, id), lateral (
			select * from mine where xid = pending.xid and id > pending.id order by id limit $5::int) as o
		where pending.xid <> all (array(select xid from running))
		union all (
			select * from mine where xid >= $4::bigint and xid < (select case when $4::bigint = 0 then 9e18::bigint else xid end from horizon)
			order by xid, id limit $5::int)
		order by xid, id limit $5::int)`

// read returns up to limit changes that any of the datasets has yet to apply. It takes no row locks.
func (f *Feed) read(ctx context.Context, names []string, at position, limit int) (page, error) {
	xids := slices.AppendSeq([]int64{}, maps.Keys(at.pending))
	ids := make([]int64, len(xids))
	for i, xid := range xids {
		ids[i] = at.pending[xid]
	}
	var read page
	err := f.transact(ctx, func(b *pgx.Batch) {
		b.Queue(byIndex)
		b.Queue(fmt.Sprintf(readOutbox, f.schema), names, xids, ids, at.from, limit).Query(read.scan)
	})
	read.full = len(read.changes) == limit
	return read, pgsql.Classify(ctx, err)
}

func (p *page) scan(rows pgx.Rows) error {
	for rows.Next() {
		var c change
		if err := rows.Scan(&c.xid, &c.id, &c.datasets, &c.key, &c.table, &c.event, &c.columns, &c.values[0], &c.values[1]); err != nil {
			return err
		}
		switch c.id {
		case -1:
			p.horizon = c.xid
		case 0:
			p.running = append(p.running, c.xid)
		default:
			p.changes = append(p.changes, c)
		}
	}
	return rows.Err()
}

// acknowledge takes datasets off the changes that they have applied, and deletes
// a change that no dataset waits for. It names the datasets by their stamps, so
// a consumer whose claim or plan has been replaced takes nothing from its successor.
func (f *Feed) acknowledge(ctx context.Context, stamps []string, changes []change) error {
	xids, ids := make([]int64, len(changes)), make([]int64, len(changes))
	for i, c := range changes {
		xids[i], ids[i] = c.xid, c.id
	}
	// Each row is looked up by itself, since a join could be planned as a scan of the whole outbox.
	which := fmt.Sprintf(`ctid = any (array(
		select (select ctid from %s.outbox where xid = done.xid and id = done.id) from unnest($2::bigint[], $3::bigint[]) as done(xid, id)))`, f.schema)
	return pgsql.Classify(ctx, f.transact(ctx, func(b *pgx.Batch) {
		b.Queue(byIndex)
		b.Queue(f.removal(which), stamps, xids, ids)
	}))
}

// removal returns a statement that takes the datasets whose stamps are in $1 off the rows that meet a condition.
func (f *Feed) removal(condition string) string {
	return fmt.Sprintf(`
		with leaving as materialized (select %[2]s as names),
		deleted as (delete from %[1]s.outbox where %[3]s and coalesce(datasets, array[dataset]) <@ (select names from leaving))
		update %[1]s.outbox set datasets = array(select unnest(datasets) except select unnest(names) from leaving)
		where %[3]s and datasets && (select names from leaving) and not datasets <@ (select names from leaving)`, f.schema, f.namesWithStamps(), condition)
}
