package feed

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// Execer is a pgx.Tx, or anything else with its Exec method.
type Execer interface {
	Exec(ctx context.Context, sql string, arguments ...any) (pgconn.CommandTag, error)
}

// sqlExecer is a *sql.Tx, or anything else with its ExecContext method.
type sqlExecer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Announce adds keys to a deployment's outbox inside the caller's transaction,
// which is an Execer or a *sql.Tx.
func Announce[K comparable](ctx context.Context, tx any, deployment, name string, keys ...K) error {
	codec, err := cachekey.NewCodec[K]()
	if err != nil {
		return err
	}
	parts, count := []string{}, 0
	for _, key := range keys {
		// Nobody can have read a key that has no id.
		if id, err := codec.ID(key); err == nil {
			unescaped, err := codec.Shape.Parts(id)
			if err != nil {
				return err
			}
			parts, count = append(parts, unescaped...), count+1
		}
	}
	// Every driver can send an array as its text.
	array, err := pgtype.NewMap().Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, parts, nil)
	if err != nil {
		return err
	}
	statement := "select " + feedSchema(deployment) + ".announce($1::text, $2::int, $3::int, $4::text::text[])"
	args := []any{name, len(codec.Shape), count, string(array)}
	switch tx := tx.(type) {
	case Execer:
		_, err = tx.Exec(ctx, statement, args...)
	case sqlExecer:
		_, err = tx.ExecContext(ctx, statement, args...)
	default:
		return fmt.Errorf("announce: %T is not a transaction of pgx or database/sql", tx)
	}
	return feedError(ctx, name, err)
}
