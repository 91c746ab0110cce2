// Package database makes, changes and removes the demo's tables. They live in a
// schema of their own, whose comment tells it from a user's.
package database

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/pkg/postgres"
)

// What seed.sql holds.
const (
	Products   = 2000 // their ids count from 1
	Categories = 9    // so do theirs
	Lots       = 100  // and theirs
	LiveGame   = 1    // the game that AddPoints scores in
)

const commentPrefix = "made by reader-demo, as "

//go:embed seed.sql
var seedSQL string

// Database owns the schema everwarm_demo while the demo runs.
type Database struct {
	// Name is random, and names the change feed and the Redis prefix. The schema's
	// comment keeps it, so that a run can clear up after one that was killed.
	Name string

	pool *pgxpool.Pool
	lock *pgx.Conn
}

// Open creates and fills the tables. It refuses a schema that the demo did not
// make, or that another demo is using.
func Open(ctx context.Context, url string) (*Database, error) {
	pool, err := postgres.Open(ctx, url, 2)
	if err != nil {
		return nil, err
	}
	conn, err := pool.Acquire(ctx)
	if err != nil {
		pool.Close()
		return nil, fmt.Errorf("postgres: %w", err)
	}
	d := &Database{pool: pool, lock: conn.Hijack()}
	if err = d.lockSchema(ctx); err == nil {
		_, err = pool.Exec(ctx, fmt.Sprintf("create schema everwarm_demo; comment on schema everwarm_demo is '%s'; %s", commentPrefix+d.Name, seedSQL))
	}
	if err != nil {
		d.release(ctx)
		return nil, fmt.Errorf("postgres: %w", err)
	}
	return d, nil
}

// lockSchema locks the schema's name, and removes what a killed run left there.
func (d *Database) lockSchema(ctx context.Context) error {
	var locked, exists bool
	var comment string
	err := d.lock.QueryRow(ctx, `
		select pg_try_advisory_lock(hashtext('everwarm_demo')), schema is not null, coalesce(obj_description(schema, 'pg_namespace'), '')
		from to_regnamespace('everwarm_demo') as schema`).Scan(&locked, &exists, &comment)
	switch {
	case err != nil:
		return err
	case !locked:
		return errors.New("another reader-demo is using this database")
	case !exists:
		d.Name = "everwarm_demo_" + strings.ToLower(rand.Text()[:10])
		return nil
	case !regexp.MustCompile("^" + commentPrefix + "everwarm_demo_[a-z2-7]{10}$").MatchString(comment):
		return errors.New("the schema everwarm_demo exists and the demo did not create it; use another database")
	}
	d.Name = strings.TrimPrefix(comment, commentPrefix)
	return d.drop(ctx)
}

// drop does not cascade, so it fails rather than take along something of a user's.
func (d *Database) drop(ctx context.Context) error {
	feed, err := postgres.NewFeed(d.pool, d.Name)
	if err == nil {
		err = feed.Uninstall(ctx)
	}
	if err == nil {
		_, err = d.pool.Exec(ctx, "drop table if exists everwarm_demo.skus, everwarm_demo.categories, everwarm_demo.scores, everwarm_demo.posts, everwarm_demo.lots; drop schema everwarm_demo")
	}
	if err != nil {
		return fmt.Errorf("remove the schema everwarm_demo: %w", err)
	}
	return nil
}

// Close removes the tables and their change feed.
func (d *Database) Close(ctx context.Context) error {
	defer d.release(ctx)
	return d.drop(ctx)
}

func (d *Database) release(ctx context.Context) {
	// Unlocking first frees the name at once; a closed session lingers for a moment.
	_, _ = d.lock.Exec(ctx, "select pg_advisory_unlock_all()")
	d.lock.Close(ctx)
	d.pool.Close()
}
