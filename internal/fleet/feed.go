package fleet

import (
	"context"
	"encoding/binary"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// FeedReport says how far the change feed has got with a dataset.
type FeedReport struct {
	Dataset     *Dataset
	FilterLabel string
	CaughtUp    envelope.Time
	// Announce makes readers poll the state at once, as they must when a filter can no longer be trusted.
	Announce bool
}

// FeedReporter writes reports to the datasets' states. Concurrent callers share
// one script call, which matters because every watched dataset reports each second.
type FeedReporter struct {
	mergers *redisconn.PerMaster[*redisconn.Merger[FeedReport, struct{}]]
}

// NewFeedReporter returns a reporter that is safe for concurrent use.
func NewFeedReporter(conn *redisconn.Conn) FeedReporter {
	send := func(ctx context.Context, reports []FeedReport) ([]struct{}, error) {
		step := &redisconn.Step{Script: conn.Script(luaFiles, "report_feed")}
		for _, r := range reports {
			step.Keys, step.Args = append(step.Keys, r.Dataset.stateKey), append(step.Args, r.argument())
		}
		return make([]struct{}, len(reports)), conn.Run(ctx, step)
	}
	return FeedReporter{redisconn.NewPerMaster(conn, func() *redisconn.Merger[FeedReport, struct{}] { return redisconn.NewMerger(conn, send) })}
}

// Report returns when Redis has the report.
func (f FeedReporter) Report(ctx context.Context, r FeedReport) error {
	_, err := f.mergers.For(r.Dataset.stateKey).Do(ctx, r)
	return err
}

func (r FeedReport) argument() string {
	announce := "0"
	if r.Announce {
		announce = "1"
	}
	return string(binary.BigEndian.AppendUint64(nil, uint64(r.CaughtUp))) + announce + r.FilterLabel
}
