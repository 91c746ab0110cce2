package deploy

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/metrics"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func exported(t *testing.T) map[string]bool {
	t.Helper()
	registry := prometheus.NewRegistry()
	m, err := metrics.New(registry)
	if err != nil {
		t.Fatal(err)
	}
	for measure := range dataset.RedisMemory + 1 {
		m.Observe("sku", measure, 1)
	}
	m.CountMarks("sku", "skus", "bulk", 1)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	names := map[string]bool{}
	for _, family := range families {
		names[family.GetName()] = true
	}
	return names
}

func TestEveryNamedMetricExists(t *testing.T) {
	exists := exported(t)
	for _, path := range []string{"alerts.yaml", "dashboard.json", "../docs/deployment.md"} {
		names := regexp.MustCompile(`everwarm_\w+`).FindAllString(read(t, path), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !exists[strings.TrimSuffix(strings.TrimSuffix(name, "_bucket"), "_sum")] {
				t.Errorf("%s names %s, which does not exist", path, name)
			}
		}
	}
}

func TestEveryMetricAndAlertIsDocumented(t *testing.T) {
	for name := range exported(t) {
		if !strings.Contains(read(t, "../docs/deployment.md"), "`"+name+"`") {
			t.Errorf("docs/deployment.md lacks %s", name)
		}
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "alerts.yaml"), -1) {
		if !strings.Contains(read(t, "../docs/alerts.md"), "`"+alert[1]+"`") {
			t.Errorf("docs/alerts.md lacks %s", alert[1])
		}
	}
}
