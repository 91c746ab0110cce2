package feed

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/pgsql"
)

// defaultPageSize is the most rows of the outbox that one statement looks at.
const defaultPageSize = 5000

// The events that a trigger logs, beside INSERT and DELETE.
const (
	eventUpdate = "UPDATE"
	// eventTruncate also stands for an announcement of every key.
	eventTruncate = "TRUNCATE"
	// eventBulk stands for the rest of a transaction that has written maxKeys rows of the table,
	// or for all of it if the outbox may not hold that table's values.
	eventBulk = "BULK"
	// eventUnreadable is a write to a table that has lost a column which the trigger reads.
	eventUnreadable = "UNREADABLE"
)

// errNotUTF8 stands for the error that Postgres gives if it is asked for UTF-8.
var errNotUTF8 = errors.New("a logged value is not valid UTF-8")

// change is some rows of the outbox that differ only in their values: writes
// to a table, or announced keys if table is empty.
type change struct {
	datasets     []string // those that have yet to apply it
	table, event string
	columns      []string // those that an UPDATE changed
	rows         int

	// These are nil if the change was read only to be skipped.
	values []map[string]*string // of the logged columns, before or after a write
	keys   [][]*string          // the parts of each announced key
}

// page is the extent of one statement's rows, in the order of (xid, id), and of its snapshot.
type page struct {
	full    bool    // more rows may be waiting
	last    []int64 // the xid and id of its last row, or nil if it had none
	running []int64 // transactions before horizon that had not ended
	horizon int64   // no transaction from this one on had ended
	dropped int64   // changes whenever the triggers leave a change out
}

func (p page) hasEnded(xid int64) bool { return xid < p.horizon && !slices.Contains(p.running, xid) }

// position says where unread rows can be, so that a poll does not walk over the rows that
// have been read, or deleted and not yet vacuumed. Rows commit out of the order of their
// ids, so it is kept by transaction. The zero value covers the whole outbox.
type position struct {
	from    int64           // any row of this transaction or a later one
	pending map[int64]int64 // and the rows of these earlier ones, after this id
}

// after returns the position that follows a page.
func (p position) after(read page) position {
	next := position{from: read.horizon, pending: map[int64]int64{}}
	if read.full {
		lastXID, lastID := read.last[0], read.last[1]
		next.from = max(p.from, lastXID+1)
		maps.Copy(next.pending, p.pending)
		maps.DeleteFunc(next.pending, func(earlier, _ int64) bool { return earlier < lastXID })
		next.pending[lastXID] = lastID
	}
	for _, xid := range read.running {
		if xid < next.from {
			next.pending[xid] = 0
		}
	}
	return next
}

func (p position) pendingXIDs() []int64 { return slices.AppendSeq([]int64{}, maps.Keys(p.pending)) }

// pageArgs returns the arguments of page.sql, and then some more.
func (p position) pageArgs(limit int, more ...any) []any {
	xids := p.pendingXIDs()
	ids := make([]int64, len(xids))
	for i, xid := range xids {
		ids[i] = p.pending[xid]
	}
	return append([]any{xids, ids, p.from, limit}, more...)
}

// pageStatement returns an SQL file that includes page.sql, given the SQL for a snapshot.
func pageStatement(name, schema, horizon, running string) string {
	text := strings.Replace(sqlFile(name), "{page}", sqlFile("page"), 1)
	return strings.NewReplacer("{schema}", schema, "{horizon}", horizon, "{running}", running).Replace(text)
}

// boundedStatement is like pageStatement, for a page that ends at a position: all before $5 but the transactions in $6.
func boundedStatement(name, schema string) string {
	return pageStatement(name, schema, "$5::bigint", "$6::bigint[]")
}

func readStatement(schema string) string {
	return pageStatement("read", schema, "(select pg_snapshot_xmax(pg_current_snapshot())::text::bigint)",
		"array(select pg_snapshot_xip(pg_current_snapshot())::text::bigint)")
}

// reading is what one poll has read.
type reading struct {
	page
	changes []change
	catalog catalog // nil unless plans were given
}

// read returns the changes in the next page, with the values of those that are for the exact
// datasets. It then reads what some plans depend on. It takes one round trip, and no row locks.
func (f *Feed) read(ctx context.Context, at position, limit int, exact []string, plans []*plan) (reading, error) {
	var r reading
	err := f.transact(ctx, ownSettings, func(b *pgx.Batch) {
		b.Queue(f.readSQL, at.pageArgs(limit, exact)...).Query(func(rows pgx.Rows) error { return r.scan(rows, limit) })
		if len(plans) > 0 {
			r.catalog = f.queueCatalog(b, plans...)
		}
	})
	return r, pgsql.Classify(ctx, err)
}

func (r *reading) scan(rows pgx.Rows, limit int) error {
	for rows.Next() {
		var c change
		var values []byte
		var p page
		if err := rows.Scan(&c.datasets, &c.table, &c.event, &c.columns, &c.rows, &values, &p.last, &p.horizon, &p.running, &p.dropped); err != nil {
			return err
		}
		if c.datasets == nil {
			p.full = c.rows >= limit
			r.page = p
			continue
		}
		if err := c.decode(values); err != nil {
			return err
		}
		r.changes = append(r.changes, c)
	}
	return rows.Err()
}

func (c *change) decode(values []byte) error {
	switch {
	case values == nil:
		return nil
	case !utf8.Valid(values):
		return errNotUTF8
	case c.table == "":
		return json.Unmarshal(values, &c.keys)
	}
	return json.Unmarshal(values, &c.values)
}

// isUnreadable reports whether a read failed because of the values in its page.
func isUnreadable(err error) bool {
	const badData, tooLarge = "22", "54"
	state := pgsql.SQLState(err)
	return strings.HasPrefix(state, badData) || strings.HasPrefix(state, tooLarge) || errors.Is(err, errNotUTF8)
}

// adoptRestored gives the earliest transaction id to the rows that a restore has brought from a server
// with later ones, since no poll looks past its snapshot.
func (f *Feed) adoptRestored(ctx context.Context, limit int) (err error) {
	for moved := limit; moved == limit && err == nil; {
		err = f.transact(ctx, ownSettings, func(b *pgx.Batch) {
			b.Queue(`with moved as (
				update `+f.schema+`.outbox set xid = 0
				where ctid = any (array(select ctid from `+f.schema+`.outbox
					where xid >= (select pg_snapshot_xmax(pg_current_snapshot())::text::bigint) order by xid, id limit $1::int))
				returning 1)
				select count(*) from moved`, limit).QueryRow(func(row pgx.Row) error { return row.Scan(&moved) })
		})
	}
	return pgsql.Classify(ctx, err)
}
