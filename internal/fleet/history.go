package fleet

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// history describes all masters, in the form that poll.lua compares with a dataset's state. It is zero if it is unknown.
type history struct {
	digest  string // of their replication ids
	masters string // for each, ID:TENURE, then ! if it was promoted, and a space
}

// checkHistory polls at once if a master's replication id has changed. That poll marks each dataset stale,
// unless no write can have been lost. So does any poll after it has returned without an error.
func (m *Member) checkHistory(ctx context.Context) error {
	_, err := m.historyChecks.Do(ctx, struct{}{})
	return err
}

// updateHistory runs once at a time, so that an older history never replaces a newer one.
func (m *Member) updateHistory(ctx context.Context, _ []struct{}) ([]struct{}, error) {
	last := *m.history.Load()
	current, err := m.readHistory(ctx, last)
	m.history.Store(&current)
	if current.digest != "" && current != last {
		m.beat()
	}
	return nil, err
}

// readHistory asks only for the replication ids, unless they differ from the last ones.
func (m *Member) readHistory(ctx context.Context, last history) (history, error) {
	masters, err := m.conn.Masters(ctx)
	ids := make([]string, len(masters))
	var asking errgroup.Group
	for i, master := range masters {
		asking.Go(func() error {
			info, err := master.Info(ctx, "replication")
			ids[i] = info.Text("master_replid")
			return err
		})
	}
	err = errors.Join(err, asking.Wait())
	if err != nil || len(ids) == 0 || slices.Contains(ids, "") {
		return history{}, err
	}
	if digestOf(ids) == last.digest {
		return last, nil
	}
	return describeMasters(ctx, masters, ids), nil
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
