// Package feed turns committed writes into marks of the cached keys that they change.
//
// Installing makes a plan for each dataset, which says how a change to each
// table reaches its keys, and gives those tables triggers. A trigger logs the
// columns that link a row to others in an outbox table. A Consumer drains the
// outbox and follows the plans to the keys. It also watches the catalog for
// whatever the triggers cannot see. When a dataset's changes are too many or too
// costly to follow, it marks that dataset as a whole for a while.
package feed

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

var (
	// ErrNotInstalled means that a dataset's triggers or its outbox are missing or out of date.
	ErrNotInstalled = errors.New("the change feed is not installed")
	// ErrClaimed means that refreshers on another Redis are draining the same outbox.
	ErrClaimed = errors.New("refreshers on another Redis use this change feed; give each deployment its own `deployment` name")
)

// The comment on a feed's schema gives its format, and tells it from a user's own schema.
const (
	format  = "everwarm change feed, format 3"
	format2 = "everwarm change feed, format 2"
	format1 = "everwarm change feed, format 1"
)

// maxKeys is the most keys, and the most rows of one table in one transaction,
// that are followed one by one. Past it, the whole dataset is marked.
const maxKeys = 10_000

// Feed is one deployment's triggers and the outbox that they fill. All of it
// but the triggers lives in the schema everwarm_feed_DEPLOYMENT. It is safe
// for concurrent use.
type Feed struct {
	db     *pgxpool.Pool
	schema string // quoted

	readSQL, clearSQL string

	vouched atomic.Pointer[string] // the owner of the schema, once it is known to be a real installer
	ours    sync.Map               // of a *rate.Limiter for restoring each dataset that Install has been given, by name and definition
}

// MaxDeployment is the length of the longest deployment name.
const MaxDeployment = 48

// New returns the feed of a deployment, where "" means "default". It does no I/O.
func New(db *pgxpool.Pool, deployment string) (*Feed, error) {
	if !regexp.MustCompile(`^[A-Za-z0-9_.:-]{0,48}$`).MatchString(deployment) {
		return nil, &setting.Error{Setting: "Deployment", Problem: fmt.Sprintf("%.60q is not up to 48 letters, digits and _ . : -", deployment)}
	}
	schema := feedSchema(deployment)
	return &Feed{db: db, schema: schema, readSQL: readStatement(schema), clearSQL: boundedStatement("clear", schema)}, nil
}

// Origin returns the pgsql.Origin of the tables that the feed watches.
func (f *Feed) Origin(ctx context.Context) (string, error) { return pgsql.Origin(ctx, f.db) }

func feedSchema(deployment string) string {
	return pgsql.Identifier("everwarm_feed_" + cmp.Or(deployment, "default"))
}

//go:embed sql
var sqlFiles embed.FS

func sqlFile(name string) string {
	text, _ := sqlFiles.ReadFile("sql/" + name + ".sql") // The names are constants.
	return string(text)
}

func digest(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return fmt.Sprintf("%x", sum[:8])
}

// feedError explains the error of a statement that uses the feed's schema.
func feedError(ctx context.Context, name string, err error) error {
	if isMissing(err) {
		return notInstalled(name, strings.TrimPrefix(err.Error(), "ERROR: "))
	}
	return pgsql.Classify(ctx, err)
}

// isMissing reports whether a statement named a schema, table or dataset that does not exist.
func isMissing(err error) bool {
	const noSchema, noTable, noObject = "3F000", "42P01", "42704"
	state := pgsql.SQLState(err)
	return state == noSchema || state == noTable || state == noObject
}

func notInstalled(name, cause string) error {
	return fmt.Errorf("dataset %q: %w: %s; run `refresher feed install`, or call Feed.Install", name, ErrNotInstalled, cause)
}
