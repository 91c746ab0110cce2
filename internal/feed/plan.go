package feed

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/feed/lineage"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

// analysisRules numbers the rules by which plans are made. It goes up when a plan made by the earlier ones may miss a change.
const analysisRules = 1

// plan says how changes reach a dataset's keys. Installing stores it as JSON,
// so that a refresher needs no right to analyze queries. It names no OID.
type plan struct {
	Definition string // a digest of the settings that it was made from
	Rules      int    // the analysisRules that it was made by
	KeyParts   int
	Sources    []source
	Triggers   map[string]*trigger // by table

	// Relations and Objects are what it depends on, and Digests holds a digest of each one's definition.
	Relations, Objects []string
	Digests            map[string]string

	Unseen  []string // what the queries read, though no trigger sees it change
	Trusted []string // the functions that are taken to read nothing
	// NoFilter says why a Bloom filter would hide rows, and KeysUnseen why it would unless writes are announced.
	NoFilter, KeysUnseen string
	// Lists holds the parts of the key that the query turns into lists, in ascending order.
	Lists []int `json:",omitempty"`
}

// origin is the setting that makes a dataset watch a table.
type origin string

const (
	fromQuery origin = "query"
	fromKeys  origin = "keys"
	fromList  origin = "watch"
)

type source struct {
	lineage.Source
	Origin origin
}

// trigger is what one dataset needs of a table's triggers.
type trigger struct {
	Name      string   // starts the names of the triggers and their function
	Logged    []string // the columns whose old and new values go to the outbox
	Compared  []string // the columns whose change makes an UPDATE count
	AnyColumn bool     // every UPDATE counts
}

// definition returns a digest of the settings that a plan is made from.
func definition(d *spec.Dataset) string {
	var lists []string
	for _, w := range d.Watch {
		lists = append(lists, fmt.Sprintf("%q %q", w.Table, w.Key))
	}
	lists = append(lists, d.Unwatched...)
	if d.Boards != nil {
		lists = append(lists, fmt.Sprintf("member %q", d.Boards.Member))
	}
	slices.Sort(lists)
	return digest(append(slices.Compact(lists), d.Key.String(), d.Query, d.KeysQuery, fmt.Sprint(d.WatchAll))...)
}

// planner makes one plan.
type planner struct {
	*plan
	conn      *pgx.Conn
	dataset   *spec.Dataset
	unwatched []string
}

// makePlan analyzes a dataset. What cannot be watched gives a *setting.Error.
func (f *Feed) makePlan(ctx context.Context, d *spec.Dataset) (*plan, error) {
	p := planner{dataset: d, plan: &plan{
		Definition: definition(d), Rules: analysisRules, KeyParts: len(d.Key), Triggers: map[string]*trigger{}, Digests: map[string]string{},
	}}
	err := f.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		p.conn = conn.Conn()
		return p.addSources(ctx)
	})
	if isRefusal(err) {
		return nil, err
	} else if err != nil {
		return nil, pgsql.Classify(ctx, err)
	}
	for _, s := range p.Sources {
		t := p.Triggers[s.Table]
		if t == nil {
			t = &trigger{Name: "everwarm_" + digest(f.schema, s.Table)}
			p.Triggers[s.Table] = t
		}
		// A query that reads all columns may say "*", and then a new column needs no new trigger.
		if s.AnyColumn || s.ReadsAll {
			t.AnyColumn = true
		} else {
			t.Compared = union(t.Compared, s.Reads...)
		}
		for _, r := range s.Routes {
			t.Logged = union(t.Logged, r.Columns...)
		}
	}
	return p.plan, nil
}

func (p *planner) addSources(ctx context.Context) error {
	d := p.dataset
	for _, name := range d.Unwatched {
		t, err := findTable(ctx, p.conn, name)
		if err != nil {
			return err
		} else if t == nil {
			return setting.Refuse("Unwatched", "%s is not a table in this database", name)
		}
		p.unwatched = append(p.unwatched, t.Name)
	}
	for _, entry := range d.Watch {
		if err := p.addListed(ctx, entry); err != nil {
			return err
		}
	}
	queries := pgsql.SQL{Key: d.Key, Query: d.Query, Keys: d.KeysQuery}
	if d.Query != "" {
		if err := p.addQuery(ctx, fromQuery, queries); err != nil {
			return err
		}
	}
	if d.KeysQuery != "" && len(d.Key) > 0 {
		return p.addQuery(ctx, fromKeys, queries.Membership())
	}
	return nil
}

func (p *planner) addQuery(ctx context.Context, from origin, query pgsql.SQL) error {
	var read *lineage.Lineage
	query, err := query.Inert(ctx, p.conn)
	// For a ranking, the routes lead to a board and a member, as if that were the key's last part.
	if boards := p.dataset.Boards; err == nil && boards != nil && from == fromQuery {
		query, err = query.OfMember(ctx, p.conn, boards.Member)
	}
	if err == nil {
		read, err = p.analyze(ctx, query)
	}
	if pgsql.IsBadQuery(err) {
		return setting.Refuse("Watch", "%s cannot be analyzed: %v", from, err)
	} else if err != nil {
		return err
	}
	if p.dataset.WatchAll {
		if err := refuseOpaque(from, read); err != nil {
			return err
		}
	}
	for _, s := range read.Sources {
		opaque, unwatched := slices.Contains(read.OpaqueRelations, s.Table), slices.Contains(p.unwatched, s.Table)
		switch {
		case !opaque && !unwatched:
			p.Sources = append(p.Sources, source{s, from})
			continue
		case !unwatched && p.dataset.WatchAll:
			return setting.Refuse("Watch", "%s reads %s, whose changes no trigger can see; add it to unwatched, and let ttl cover it", from, s.Table)
		case !unwatched:
			p.Unseen = union(p.Unseen, s.Table)
		}
		listed := slices.ContainsFunc(p.Sources, func(other source) bool { return other.Table == s.Table && other.Origin == fromList })
		if from == fromKeys && !listed {
			p.KeysUnseen = "keys reads " + s.Table + ", which is not watched"
		}
	}
	for _, name := range read.OpaqueFunctions {
		p.Unseen = union(p.Unseen, name+"()")
	}
	p.Unseen, p.Trusted = union(p.Unseen, read.OpaqueValues...), union(p.Trusted, read.TrustedFunctions...)
	for _, part := range read.Ambiguous {
		if part < p.KeyParts {
			p.noteAmbiguous(part)
		}
	}
	if from == fromQuery {
		p.Lists = slices.Sorted(slices.Values(read.Lists))
	}
	if from == fromKeys && len(read.OpaqueFunctions) > 0 {
		p.NoFilter = "keys calls " + read.OpaqueFunctions[0] + ", which may read the clock, so a key can appear without a write"
	}
	if from == fromKeys && len(read.OpaqueValues) > 0 {
		p.NoFilter = "keys uses " + read.OpaqueValues[0] + ", so a key can appear without a write"
	}
	if from == fromKeys && read.ReadsClock {
		p.NoFilter = "keys reads the clock, so a key can appear without a write"
	}
	if from == fromKeys && len(read.Sources) == 0 {
		p.KeysUnseen = "keys names no table"
	}
	return nil
}

// refuseOpaque fails if a query may read something that is not known.
func refuseOpaque(from origin, read *lineage.Lineage) error {
	const list = "list its tables as in watch: [{table: skus, key: [id]}]"
	const unseen = "%s %s %s, whose result can change without a write; leave it out, or let ttl cover it and " + list
	switch {
	case len(read.OpaqueValues) > 0:
		return setting.Refuse("Watch", unseen, from, "uses", read.OpaqueValues[0])
	case len(read.OpaqueFunctions) == 0:
		return nil
	case strings.HasPrefix(read.OpaqueFunctions[0], "pg_catalog."):
		return setting.Refuse("Watch", unseen, from, "calls", read.OpaqueFunctions[0])
	}
	return setting.Refuse("Watch", "%s calls %s, which may read tables that cannot be seen; write the function's SQL in its place, or "+list, from, read.OpaqueFunctions[0])
}

func (p *planner) noteAmbiguous(part int) {
	p.NoFilter = fmt.Sprintf("part %d of the key (%s) has several spellings, and keys lists only one", part+1, p.dataset.Key)
}

// analyze returns a query's lineage, and records the definitions that it rests on.
func (p *planner) analyze(ctx context.Context, query pgsql.SQL) (*lineage.Lineage, error) {
	row, subquery, err := query.Parenthesized(ctx, p.conn)
	if err != nil {
		return nil, err
	}
	var read *lineage.Lineage
	err = inCatalog(ctx, p.conn, func(tx pgx.Tx) error {
		if read, err = lineage.Analyze(ctx, tx, query.Key, row, subquery); err != nil {
			return err
		}
		relations := read.Views
		for _, s := range read.Sources {
			if !slices.Contains(read.OpaqueRelations, s.Table) && !slices.Contains(p.unwatched, s.Table) {
				relations = union(relations, s.Table)
			}
		}
		return p.dependOn(ctx, tx, relations, read.Objects)
	})
	return read, err
}

// inCatalog runs queries of the catalog in a transaction that it rolls back.
func inCatalog(ctx context.Context, conn *pgx.Conn, work func(pgx.Tx) error) error {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin + "; " + analysisSettings})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // A connection that cannot roll back is closed.
	return work(tx)
}

func (p *planner) dependOn(ctx context.Context, tx pgx.Tx, relations, objects []string) error {
	p.Relations, p.Objects = union(p.Relations, relations...), union(p.Objects, objects...)
	var batch pgx.Batch
	digests := queueDigests(&batch, relations, objects)
	err := tx.SendBatch(ctx, &batch).Close()
	maps.Copy(digests, p.Digests) // If a definition has changed since an earlier step, the plan must not fit it.
	p.Digests = digests
	return err
}

// queueDigests returns a map that the batch fills with a digest of each definition. It needs analysisSettings.
func queueDigests(batch *pgx.Batch, relations, objects []string) map[string]string {
	digests := map[string]string{}
	batch.Queue(withIncludes("definitions"), relations, objects).Query(func(rows pgx.Rows) error {
		var name, text string
		_, err := pgx.ForEachRow(rows, []any{&name, &text}, func() error {
			digests[name] = digest(text)
			return nil
		})
		return err
	})
	return digests
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*setting.Error](err)
	return refused
}

// union returns a sorted list of the distinct names.
func union(names []string, more ...string) []string {
	all := slices.Concat(names, more)
	slices.Sort(all)
	return slices.Compact(all)
}
