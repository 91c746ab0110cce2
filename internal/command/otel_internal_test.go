package command

import (
	"os"
	"strings"
	"testing"
)

func TestNoTracesWithoutAnExporterOrEndpoint(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("OTEL_SERVICE_NAME", "shop")
	if wanted, err := tracesWanted(); wanted || err != nil {
		t.Errorf("got %v, %v", wanted, err)
	}
}
