// Package access finds out whether a Redis lets the cache work: whether it is a
// master of the kind that the client expects, has the commands that the cache
// uses, has an ACL that allows them, and has no other deployment under the same
// names. It changes nothing in Redis.
package access

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// ErrRefused means that Redis is up, and that waiting will not help.
var ErrRefused = errors.New("this Redis cannot be used")

// Check looks at each master. Its error wraps ErrRefused unless Redis gave no verdict.
func Check(ctx context.Context, conn *redisconn.Conn, names Names) error {
	masters, err := conn.Masters(ctx)
	switch {
	case says(err, "cluster support disabled"):
		return fmt.Errorf("%w: it is not a Cluster; start the URL with redis://", ErrRefused)
	case isDenied(err):
		return denied([]string{"CLUSTER SLOTS"})
	case err != nil:
		return err
	}
	for _, master := range masters {
		if err := checkMaster(ctx, conn, master.Client, names); err != nil {
			return err
		}
	}
	return checkOverlap(ctx, conn, names.Datasets)
}

func checkMaster(ctx context.Context, conn *redisconn.Conn, rdb redis.UniversalClient, names Names) error {
	// Redis checks a command when it joins a transaction, so one that is discarded is a dry run.
	// These two go first, since without either the probes would run, or stay on the connection.
	for _, probes := range [][]probe{{commandProbe("discard")}, transaction(nil), transaction(names.probes())} {
		replies, err := send(ctx, rdb, probes)
		if err != nil {
			return err
		}
		var missing []string
		for i, err := range replies {
			if redis.IsReadOnlyError(err) {
				return fmt.Errorf("%w: it is a replica; name the master, or its Sentinels with redis+sentinel://", ErrRefused)
			}
			if isDenied(err) && says(err, " "+probes[i].kind) {
				missing = append(missing, probes[i].needs)
			}
		}
		if len(missing) > 0 {
			return denied(slices.Compact(missing))
		}
	}
	if conn.IsCluster() {
		return nil
	}
	key := names.Keys[0] + redisconn.NewToken()
	err := redisconn.Do(ctx, func(ctx context.Context) error { return rdb.MGet(ctx, key+"a", key+"b", key+"c").Err() })
	if _, moved := redis.IsMovedError(err); moved || says(err, "CROSSSLOT") {
		return fmt.Errorf("%w: it is a Cluster; start the URL with redis+cluster://", ErrRefused)
	}
	return err
}

func transaction(probes []probe) []probe {
	return slices.Concat([]probe{commandProbe("multi")}, probes, []probe{commandProbe("discard")})
}

// send returns each probe's error, or fails if Redis did not answer them all.
func send(ctx context.Context, rdb redis.UniversalClient, probes []probe) ([]error, error) {
	return redisconn.Call(ctx, func(ctx context.Context) ([]error, error) {
		pipe, replies := rdb.Pipeline(), make([]error, len(probes))
		for _, p := range probes {
			pipe.Do(ctx, p.args...)
		}
		cmds, _ := pipe.Exec(ctx) // each command has its own error
		for i, cmd := range cmds {
			replies[i] = cmd.Err()
			if _, answered := errors.AsType[redis.Error](cmd.Err()); cmd.Err() != nil && (!answered || redis.IsAuthError(cmd.Err())) {
				return nil, cmd.Err()
			}
		}
		return replies, nil
	})
}

func isDenied(err error) bool { return says(err, "NOPERM") || says(err, "unknown command") }

func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

func denied(missing []string) error {
	const shown = 8
	if len(missing) > shown {
		missing = append(missing[:shown], fmt.Sprintf("and %d more", len(missing)-shown))
	}
	return fmt.Errorf("%w: it lacks or denies %s; use Redis 6.2 or later, and a user made with the ACL SETUSER line of docs/redis.md",
		ErrRefused, strings.Join(missing, ", "))
}
