package report

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	// MarksWindow is how many minutes Marks covers, of which the last is under way.
	MarksWindow = 10
	// maxCauses is how many causes a minute has room for. Further ones are counted without their table.
	maxCauses = 64
)

//go:embed marks.lua
var marksLua string

// Reason says why keys were marked.
type Reason string

// The reasons. All but the first two are for a mark of the whole dataset.
const (
	ByKey      Reason = "key"         // a change was followed to its keys
	KeyByHand  Reason = "key by hand" // somebody named the keys
	NoLink     Reason = "no link"     // no equality links the table to the key
	FanOut     Reason = "fan-out"     // a change reaches too many keys
	Bulk       Reason = "bulk"        // a transaction wrote too many rows
	Backlog    Reason = "backlog"     // changes came faster than they could be followed
	Slow       Reason = "slow"        // following them took too much of Postgres's time
	Locked     Reason = "locked"      // a table on the way to the keys was locked
	Unreadable Reason = "unreadable"  // a change could not be read or followed
	DDL        Reason = "ddl"         // a definition changed in the catalog
	Failover   Reason = "failover"    // a server restarted or was replaced
	NewQuery   Reason = "new query"   // another definition of the dataset took over
	ByHand     Reason = "by hand"     // somebody asked for it
)

// Whole reports whether the reason is for a mark of the whole dataset.
func (r Reason) Whole() bool { return r != ByKey && r != KeyByHand }

// Cause is what marks are counted by.
type Cause struct {
	Table  string // empty if there is none
	Reason Reason
}

// MarkCount is how many marks a cause has made.
type MarkCount struct {
	Cause
	Count int64
}

// CountMarks adds n marks: of the whole dataset or of keys, as the reason says. The table may be empty.
func (r *Reporter) CountMarks(table string, reason Reason, n int) {
	if n <= 0 {
		return
	}
	r.Traffic.countMarks(Cause{table, reason}, n)
	if observer, ok := r.observer.(dataset.MarkObserver); ok {
		observer.CountMarks(r.dataset, table, string(reason), n)
	}
}

func (m *Meter) countMarks(cause Cause, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.marks == nil {
		m.marks = map[Cause]int64{}
	}
	m.marks[cause] += int64(n)
}

// drainMarks returns the counts since the last call as marks.lua reads them, or "" if there are none.
func (m *Meter) drainMarks() string {
	m.mu.Lock()
	marks := m.marks
	m.marks = nil
	m.mu.Unlock()
	var lines []byte
	for cause, n := range marks {
		lines = fmt.Appendf(lines, "%d %q %q\n", n, cause.Reason, cause.Table)
	}
	return string(lines)
}

// Marks returns the fleet's marks of a dataset in the last MarksWindow minutes: those of the whole dataset
// first, and then the most frequent. The connection's clock must have been set.
func (ms *Meters) Marks(ctx context.Context, name string) ([]MarkCount, error) {
	fields, err := ms.conn.Eval(ctx, readRing(ms.marksKey(name), MarksWindow))
	now := int64(ms.conn.Clock.Now()) / time.Minute.Microseconds()
	sums := map[Cause]int64{}
	for _, field := range fields {
		minute, lines, _ := strings.Cut(field, "\n")
		if redisconn.ParseInt(minute) <= now-MarksWindow {
			continue
		}
		for line := range strings.Lines(lines) {
			var c MarkCount
			if _, err := fmt.Sscanf(line, "%d %q %q", &c.Count, &c.Reason, &c.Table); err == nil {
				sums[c.Cause] += c.Count
			}
		}
	}
	var counts []MarkCount
	for cause, n := range sums {
		counts = append(counts, MarkCount{cause, n})
	}
	slices.SortFunc(counts, compareCounts)
	return counts, err
}

func compareCounts(a, b MarkCount) int {
	switch {
	case a.Reason.Whole() == b.Reason.Whole():
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Table, b.Table), cmp.Compare(a.Reason, b.Reason))
	case a.Reason.Whole():
		return -1
	}
	return 1
}
