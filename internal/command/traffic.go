package command

import (
	"context"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/report"
)

// trafficStatus is the whole fleet's use of a dataset in the last report.TrafficWindow seconds.
type trafficStatus struct {
	ReadRate float64  `json:"reads_per_second"`
	HitRatio *float64 `json:"hit_ratio"`    // nil without reads
	LoadTime *float64 `json:"load_seconds"` // the mean of the queries; nil without any
}

func (a *app) lookAtTraffic(ctx context.Context, name string) (trafficStatus, error) {
	sum, err := a.process.Traffic.Sum(ctx, name)
	s := trafficStatus{ReadRate: float64(sum.Reads) / report.TrafficWindow}
	if sum.Reads > 0 {
		s.HitRatio = new(float64(sum.Hits) / float64(sum.Reads))
	}
	if sum.Queries > 0 {
		s.LoadTime = new(float64(sum.QueryTime.Microseconds()/sum.Queries) / 1e6)
	}
	return s, err
}

// cells returns the table's three cells, with tabs between them.
func (s trafficStatus) cells() string {
	hits, load := "-", "-"
	if s.HitRatio != nil {
		hits = fmt.Sprintf("%.1f%%", 100**s.HitRatio)
	}
	if s.LoadTime != nil {
		load = time.Duration(*s.LoadTime * float64(time.Second)).Round(10 * time.Microsecond).String()
	}
	return fmt.Sprintf("%.1f\t%s\t%s", s.ReadRate, hits, load)
}
