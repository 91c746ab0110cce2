package pgsql

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/everwarm/everwarm/internal/pgsql/infer"
)

// catalogQuery takes a list of OIDs, and selects an infer.Catalog as JSON.
//
//go:embed catalog.sql
var catalogQuery string

// facts returns what is certain of each of the query's columns.
func (p *batchQuery) facts(ctx context.Context, conn *pgx.Conn) ([]infer.Facts, error) {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted, AccessMode: pgx.ReadOnly})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback(ctx) }() // If that fails, pgx closes the connection.
	tree, err := p.tree(ctx, tx)
	if err != nil {
		return nil, err
	}
	catalog, err := readCatalog(ctx, tx, tree)
	if err != nil {
		return nil, err
	}
	facts, err := infer.Columns(tree, catalog)
	if err != nil {
		return nil, err
	}
	if len(facts) != 1+len(p.columns) {
		return nil, errors.New("the query tree that Postgres gave has other columns than the query")
	}
	return facts[1:], nil
}

const treeKey = "everwarm.tree"

// passTree is the handler of a connection's notices. It hands a query's tree to whoever waits for one.
func passTree(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if tree, waiting := conn.CustomData()[treeKey].(*string); waiting && notice.Message == "rewritten parse tree:" {
		*tree = notice.Detail
	}
}

// tree returns the query as Postgres has parsed it. The change feed gets its trees from temporary views,
// which a standby or a role without TEMP cannot make. Any role may ask for this notice, though Postgres also logs it.
func (p *batchQuery) tree(ctx context.Context, tx pgx.Tx) (string, error) {
	const ask = "set local client_min_messages = log; set local debug_pretty_print = off; set local debug_print_rewritten = on"
	conn := tx.Conn().PgConn()
	if err := conn.Exec(ctx, ask).Close(); err != nil {
		return "", err
	}
	var wrapped string
	conn.CustomData()[treeKey] = &wrapped
	described, err := conn.Prepare(ctx, "", p.text, nil)
	delete(conn.CustomData(), treeKey)
	switch {
	case err != nil:
		return "", err
	case !p.hasColumns(described.Fields):
		return "", errColumnsChanged
	case wrapped == "":
		return "", errors.New("the server did not send the query's tree, which debug_print_rewritten asks for; connect to Postgres directly")
	}
	return unwrap(wrapped), conn.Exec(ctx, "set local debug_print_rewritten = off").Close()
}

// unwrap puts a tree on one line. Postgres has ended each line in the place of a space, or else inside a word that
// is too long for it. Such a word is a name with many escaped characters, of which some may be newlines.
func unwrap(wrapped string) string {
	const width = 78
	oneWord, field := regexp.MustCompile(`^(?:\\\n|[^ \n])*$`), regexp.MustCompile(`^:\w+\s`)
	var tree strings.Builder
	for rest := wrapped; rest != ""; {
		if len(rest) > width && rest[width] == '\n' && oneWord.MatchString(rest[:width]) && !field.MatchString(rest[width+1:]) {
			tree.WriteString(rest[:width])
			rest = rest[width+1:]
		}
		line, after, _ := strings.Cut(rest, "\n")
		tree.WriteString(line + " ")
		rest = after
	}
	return strings.ReplaceAll(tree.String(), "\n", " ")
}

// readCatalog looks up the tables and functions that a tree names.
func readCatalog(ctx context.Context, tx pgx.Tx, tree string) (catalog infer.Catalog, err error) {
	var oids []string
	for _, found := range regexp.MustCompile(` :(?:relid|funcid|opfuncid|aggfnoid|winfnoid) (\d+)`).FindAllStringSubmatch(tree, -1) {
		oids = append(oids, found[1])
	}
	// With this path, the query runs nothing of another role's.
	if _, err := tx.Exec(ctx, "set local search_path = pg_catalog, pg_temp"); err != nil {
		return catalog, err
	}
	var text string
	if err := tx.QueryRow(ctx, catalogQuery, pgx.QueryExecModeExec, strings.Join(oids, ",")).Scan(&text); err != nil {
		return catalog, err
	}
	err = json.Unmarshal([]byte(text), &catalog)
	return catalog, err
}
