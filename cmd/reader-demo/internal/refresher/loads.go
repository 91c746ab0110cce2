package refresher

import (
	"context"
	"fmt"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Loads is the work of loading a dataset's values. One query may load many keys.
type Loads struct{ Queries, Keys int64 }

// Loads returns what the refresher has loaded since it started, by dataset.
func (p *Process) Loads(ctx context.Context) (map[string]Loads, error) {
	text, err := p.get(ctx, "/metrics")
	if err != nil {
		return nil, fmt.Errorf("read the refresher's metrics: %w", err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	byDataset := func(counter string) map[string]int64 {
		sums := map[string]int64{}
		for _, metric := range families[counter].GetMetric() {
			for _, label := range metric.GetLabel() {
				if label.GetName() == "dataset" {
					sums[label.GetValue()] += int64(metric.GetCounter().GetValue())
				}
			}
		}
		return sums
	}
	loads, keys := map[string]Loads{}, byDataset("everwarm_keys_loaded_total")
	for dataset, queries := range byDataset("everwarm_queries_total") {
		loads[dataset] = Loads{Queries: queries, Keys: keys[dataset]}
	}
	return loads, err
}
