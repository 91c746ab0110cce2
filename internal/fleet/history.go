package fleet

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// history describes all masters, in the form that poll.lua compares with a dataset's state. Its texts are empty if it is unknown.
type history struct {
	digest  string             // of their replication ids
	masters string             // for each, ID:TENURE, then ! if it was promoted, and a space
	asked   []redisconn.Master // those that it was read from
}

// checkHistory polls at once if a master's replication id has changed. That poll marks each dataset stale,
// unless no write can have been lost.
func (m *Member) checkHistory() {
	last := *m.history.Load()
	current := m.readHistory(m.conn.Tasks.Context(), last)
	m.history.Store(&current)
	if current.digest != "" && current.digest != last.digest {
		m.beat()
	}
}

// readHistory asks only for the replication ids, unless they differ from the last ones.
func (m *Member) readHistory(ctx context.Context, last history) history {
	masters, err := m.conn.Masters(ctx)
	if err != nil { // Any node may have been asked for that list, even a frozen replica.
		masters = last.asked
	}
	ids, _ := replicationIDs(ctx, masters)
	switch digest := digestOf(ids); digest {
	case "":
		return history{asked: masters}
	case last.digest:
		return history{digest, last.masters, masters}
	}
	return describeMasters(ctx, masters, ids)
}

// confirmHistory returns the history that polls send, if its masters still have it, and otherwise nil.
func (m *Member) confirmHistory(ctx context.Context) *history {
	h := m.history.Load()
	if h.asked == nil { // The first check has yet to end.
		first := m.readHistory(ctx, *h)
		m.history.CompareAndSwap(h, &first)
		h = m.history.Load()
	}
	ids, err := replicationIDs(ctx, h.asked)
	if err != nil || len(ids) == 0 || digestOf(ids) != h.digest {
		return nil
	}
	return h
}

// replicationIDs asks all masters at once. An id is empty if its master fails, or does not say.
func replicationIDs(ctx context.Context, masters []redisconn.Master) ([]string, error) {
	ids := make([]string, len(masters))
	var asking errgroup.Group
	for i, master := range masters {
		asking.Go(func() error {
			info, err := master.Info(ctx, "replication")
			ids[i] = info.Text("master_replid")
			return err
		})
	}
	return ids, asking.Wait()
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
	return history{digestOf(ids), list.String(), masters}
}

// digestOf returns "" unless every id is known.
func digestOf(ids []string) string {
	if len(ids) == 0 || slices.Contains(ids, "") {
		return ""
	}
	ids = slices.Sorted(slices.Values(ids))
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(strings.Join(slices.Compact(ids), ""))))
}
