package command

import (
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/report"
)

// Caching gains little for a dataset that loads this many keys for each read. Too few reads say nothing.
const (
	poorLoadsPerRead = 0.8
	minReadsToJudge  = 100
)

// trafficStatus is the whole fleet's use of a dataset in the last report.TrafficWindow seconds.
type trafficStatus struct {
	ReadRate     float64  `json:"reads_per_second"`
	HitRatio     *float64 `json:"hit_ratio"`      // nil without reads
	LoadTime     *float64 `json:"load_seconds"`   // the mean of the queries; nil without any
	LoadsPerRead *float64 `json:"loads_per_read"` // in keys; nil without reads
	// QueryTime is how many queries were running on average, and QueryShare its part of all the datasets' together.
	QueryTime   float64 `json:"query_seconds_per_second"`
	QueryShare  float64 `json:"query_time_share"`
	GainsLittle bool    `json:"gains_little"`
}

// trafficOf returns the status of one dataset, given the traffic of all.
func trafficOf(name string, all map[string]report.Traffic) trafficStatus {
	sum := all[name]
	s := trafficStatus{ReadRate: float64(sum.Reads) / report.TrafficWindow, QueryTime: float64(sum.QueryTime.Microseconds()/report.TrafficWindow) / 1e6}
	if sum.Reads > 0 {
		s.HitRatio = new(float64(sum.Hits) / float64(sum.Reads))
		s.LoadsPerRead = new(float64(sum.Loaded) / float64(sum.Reads))
		s.GainsLittle = sum.Reads >= minReadsToJudge && *s.LoadsPerRead >= poorLoadsPerRead
	}
	if sum.Queries > 0 {
		s.LoadTime = new(float64(sum.QueryTime.Microseconds()/sum.Queries) / 1e6)
	}
	var total time.Duration
	for _, other := range all {
		total += other.QueryTime
	}
	if total > 0 {
		s.QueryShare = float64(sum.QueryTime) / float64(total)
	}
	return s
}

// cells returns the table's five cells, with tabs between them.
func (s trafficStatus) cells() string {
	hits, load, loads, queries := "-", "-", "-", "-"
	if s.HitRatio != nil {
		hits, loads = fmt.Sprintf("%.1f%%", 100**s.HitRatio), fmt.Sprintf("%.3f", *s.LoadsPerRead)
	}
	if s.LoadTime != nil {
		load = time.Duration(*s.LoadTime * float64(time.Second)).Round(10 * time.Microsecond).String()
		queries = fmt.Sprintf("%.1f ms/s (%.0f%%)", 1000*s.QueryTime, 100*s.QueryShare)
	}
	return fmt.Sprintf("%.1f\t%s\t%s\t%s\t%s", s.ReadRate, hits, load, loads, queries)
}
