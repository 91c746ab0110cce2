package refresher

import (
	"context"
	"fmt"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Queries returns how many queries the refresher has made to load values, by dataset.
func (p *Process) Queries(ctx context.Context) (map[string]int64, error) {
	text, err := p.get(ctx, "/metrics")
	if err != nil {
		return nil, fmt.Errorf("read the refresher's metrics: %w", err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	queries := map[string]int64{}
	for _, metric := range families["everwarm_queries_total"].GetMetric() {
		for _, label := range metric.GetLabel() {
			if label.GetName() == "dataset" {
				queries[label.GetValue()] += int64(metric.GetCounter().GetValue())
			}
		}
	}
	return queries, err
}
