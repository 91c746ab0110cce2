package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/everwarm/everwarm/internal/load"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	exitFailed      = 1
	exitMisuse      = 2
	exitAbsent      = 3
	exitUnsound     = 4
	exitInterrupted = 130
)

const exitCodes = `Exit codes:
  0    done
  1    the work failed, or some of it did
  2    the command line, the configuration or an id is wrong; nothing was done
  3    get: an id does not exist
  4    check, verify or generate --check found a fault
  130  a signal ended the command early`

// exitError is an error with its exit code, and what the user can do about it.
type exitError struct {
	error
	code int
	hint string
}

func (e exitError) Unwrap() error { return e.error }

func misuse(err error, hint string) error { return exitError{err, exitMisuse, hint} }

func isMisuse(err error) bool {
	exit, _ := errors.AsType[exitError](err)
	return exit.code == exitMisuse
}

// report prints how a command ended, and returns its exit code.
func (a *app) report(ctx context.Context, err error) int {
	if err == nil {
		return 0
	}
	exit, _ := errors.AsType[exitError](err)
	exit.hint = cmp.Or(exit.hint, hintFor(err))
	if ctx.Err() != nil {
		stopped, _ := errors.AsType[stoppedError](err)
		err, exit = stoppedAfter(stopped.done, errors.New("interrupted")), exitError{code: exitInterrupted}
	}
	if a.json {
		_ = writeJSON(a.stderr, struct {
			Error string `json:"error"`
			Hint  string `json:"hint,omitempty"`
		}{err.Error(), exit.hint})
	} else if fmt.Fprintln(a.stderr, "error:", err); exit.hint != "" {
		fmt.Fprintln(a.stderr, "hint:", exit.hint)
	}
	return cmp.Or(exit.code, exitFailed)
}

func hintFor(err error) string {
	switch {
	case errors.Is(err, load.ErrNoRefresher):
		return "start one with `refresher run`, on the same redis and prefix"
	case errors.Is(err, redisconn.ErrRedis), errors.Is(err, dataset.ErrUnavailable):
		return "`refresher check` tests the servers and the queries"
	}
	return ""
}
