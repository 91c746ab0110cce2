package fleet

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// history describes all masters, in the form that poll.lua compares with a dataset's state. It is zero if it is unknown.
type history struct {
	digest  string // of their replication ids
	masters string // for each, ID:TENURE, then ! if it was promoted, and a space
}

// checkHistory polls at once if a master's replication id has changed. That poll marks each dataset stale,
// unless no write can have been lost.
func (m *Member) checkHistory() {
	last := *m.history.Load()
	current := m.readHistory(m.conn.Tasks.Context(), last)
	m.history.Store(&current)
	if current.digest != "" && current != last {
		m.beat()
	}
}

// readHistory asks only for the replication ids, unless they differ from the last ones.
func (m *Member) readHistory(ctx context.Context, last history) history {
	masters, _ := m.conn.Masters(ctx)
	ids := make([]string, len(masters))
	for i, master := range masters {
		info, _ := master.Info(ctx, "replication")
		ids[i] = info.Text("master_replid")
	}
	if len(ids) == 0 || slices.Contains(ids, "") {
		return history{}
	}
	if digestOf(ids) == last.digest {
		return last
	}
	return describeMasters(ctx, masters, ids)
}

func describeMasters(ctx context.Context, masters []redisconn.Master, ids []string) history {
	const digits = 8 // of each id and tenure
	var list strings.Builder
	for i, master := range masters {
		h, err := master.History(ctx)
		if err != nil { // Any new id then counts as a failover.
			h = redisconn.History{ID: ids[i], Tenure: ids[i], Promoted: true}
		}
		ids[i] = h.ID
		fmt.Fprintf(&list, "%.*s:%.*s", digits, h.ID, digits, h.Tenure)
		if h.Promoted {
			list.WriteString("!")
		}
		list.WriteString(" ")
	}
	return history{digestOf(ids), list.String()}
}

func digestOf(ids []string) string {
	ids = slices.Sorted(slices.Values(ids))
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(strings.Join(slices.Compact(ids), ""))))
}
