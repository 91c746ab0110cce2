package pgsql

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

var errStopped = errors.New("the loop over the keys ended")

// keysQuery returns a query for the text of each part, without the rows that hold a NULL.
func (s SQL) keysQuery(ctx context.Context, conn *pgx.Conn) (string, error) {
	columns, err := describe(ctx, conn, "select * from "+subquery(s.Keys)+" as keys")
	if err != nil {
		return "", err
	}
	if len(columns) != len(s.Key) || len(s.Key) == 0 {
		return "", fmt.Errorf("it returns %d columns, and the key (%s) has %d parts", len(columns), s.Key, len(s.Key))
	}
	names := make([]string, len(columns))
	for i, c := range columns {
		if !Holds(c.typ.category, s.Key[i]) {
			return "", fmt.Errorf("column %q is %s, and part %d of the key (%s) is %s", c.name, c.typ.name, i+1, s.Key, s.Key[i].Type)
		}
		names[i] = fmt.Sprintf("p%d", i)
	}
	return fmt.Sprintf("select %s::text from %s as keys(%s) where %s is not null", strings.Join(names, "::text, "),
		subquery(s.Keys), strings.Join(names, ", "), strings.Join(names, " is not null and ")), nil
}

// streamKeys runs the keys query, placed in format.
func (s SQL) streamKeys(ctx context.Context, db *pgxpool.Pool, format string, read func(result) error) error {
	if s.Scans != nil {
		if err := s.Scans.Acquire(ctx, 1); err != nil {
			return err
		}
		defer s.Scans.Release(1)
	}
	var query string
	err := db.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		query, err = s.keysQuery(ctx, conn.Conn())
		return err
	})
	if err == nil {
		err = stream(ctx, db, request{statement: statement{text: fmt.Sprintf(format, query)}}, read)
	}
	if err != nil {
		return Classify(ctx, fmt.Errorf("keys: %w", err))
	}
	return nil
}

// IDs streams the ids that the keys query lists.
func (s SQL) IDs(ctx context.Context, db *pgxpool.Pool) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		stopped := false
		parts := make([]string, len(s.Key))
		err := s.streamKeys(ctx, db, "%s", func(rows result) error {
			for rows.NextRow() {
				for i, text := range rows.Values() {
					parts[i] = string(text)
				}
				if id, err := ColumnsID(s.Key, parts); err == nil && !yield(id, nil) {
					stopped = true
					return errStopped
				}
			}
			return nil
		})
		if err != nil && !stopped {
			yield("", err)
		}
	}
}

func (s SQL) count(ctx context.Context, db *pgxpool.Pool) (n int64, err error) {
	err = s.streamKeys(ctx, db, "select count(*) from (%s) as counted", func(rows result) (err error) {
		if rows.NextRow() {
			n, err = strconv.ParseInt(string(rows.Values()[0]), 10, 64)
		}
		return err
	})
	return n, err
}
