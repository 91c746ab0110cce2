package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/spec"
)

const (
	// A dataset's patience is half of its MaxLag, within these limits. The upper one bounds the changes in memory.
	minPatience, maxPatience = 100 * time.Millisecond, time.Second
	// The pause after trouble doubles from minPause to maxPause, and starts over after calm has passed without any.
	minPause, maxPause, calm = time.Second, time.Minute, 10 * time.Second
)

func patienceFor(d *spec.Dataset) time.Duration {
	return min(max(d.MaxLag/2, minPatience), maxPatience)
}

// obstacle is an error that kept changes from being followed to their keys.
type obstacle struct {
	cause
	err error
}

func (o *obstacle) Error() string {
	return fmt.Sprintf("%s: changes to %s: %v", o.reason, cmp.Or(o.table, "announced keys"), o.err)
}

// asObstacle gives an error its cause, unless it has one.
func asObstacle(table string, err error) *obstacle {
	if o, ok := errors.AsType[*obstacle](err); ok {
		return o
	}
	return &obstacle{cause{table, reasonFor(err)}, err}
}

func reasonFor(err error) report.Reason {
	const lockNotAvailable, queryCanceled = "55P03", "57014"
	switch state := pgsql.SQLState(err); {
	case state == lockNotAvailable:
		return report.Locked
	case state == queryCanceled, errors.Is(err, errOverBudget), errors.Is(err, context.DeadlineExceeded):
		return report.Slow
	case errors.Is(err, errLate):
		return report.Backlog
	}
	return report.Unreadable
}

// trouble is a dataset's last obstacle, and the pause before it tries exact keys again.
type trouble struct {
	obstacle
	active bool
	pause  time.Duration
	until  time.Time
}

func (t *trouble) begin(o *obstacle) {
	if t.active {
		return
	}
	if time.Since(t.until) > calm {
		t.pause = 0
	}
	t.pause = min(max(2*t.pause, minPause), maxPause)
	t.obstacle, t.active, t.until = *o, true, time.Now().Add(t.pause)
}

// expire ends the trouble if its pause is over.
func (t *trouble) expire() { t.active = t.active && time.Now().Before(t.until) }

// line describes the trouble, or is empty if there is none.
func (t *trouble) line() string {
	if !t.active {
		return ""
	}
	return oneLine(t.Error())
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
