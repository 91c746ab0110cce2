package fleet

import (
	"context"
	"encoding/binary"
	"strings"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// FeedReport says how far the change feed has got with a dataset.
type FeedReport struct {
	Dataset     *Dataset
	FilterLabel string
	CaughtUp    envelope.Time // as in State
	Followed    envelope.Time // as in State; zero leaves it as it is
	Trouble     string
	// Announce makes readers poll the state at once, as they must when a filter can no longer be trusted.
	Announce bool
}

// ReportFeed returns when the dataset's state in Redis has the report. Concurrent callers
// share one script call, which matters because every watched dataset reports twice a second.
func (m *Member) ReportFeed(ctx context.Context, r FeedReport) error {
	// A consumer that is back after another's turn starts from its own last time. A time in the future is from another clock.
	if known := r.Dataset.State().Followed; r.Followed < known && known <= m.conn.Clock.Now() {
		r.Followed = 0
	}
	_, err := m.feedReports.For(r.Dataset.stateKey).Do(ctx, r)
	return err
}

func (m *Member) sendFeedReports(ctx context.Context, reports []FeedReport) ([]struct{}, error) {
	step := &redisconn.Step{Script: m.conn.Script(luaFiles, "announce", "report_feed")}
	for _, r := range reports {
		step.Keys, step.Args = append(step.Keys, r.Dataset.stateKey), append(step.Args, r.argument())
	}
	return nil, m.conn.Run(ctx, step)
}

func (r FeedReport) argument() string {
	announce := "0"
	if r.Announce {
		announce = "1"
	}
	times := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(r.CaughtUp)), uint64(r.Followed))
	return string(times) + announce + r.FilterLabel + "\n" + strings.Join(strings.Fields(r.Trouble), " ")
}
