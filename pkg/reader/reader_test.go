package reader_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestAReaderLinksNoDatabaseMetricsOrCommandCode(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(out), "go-redis") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for _, path := range strings.Fields(string(out)) {
		for _, heavy := range []string{"jackc", "yaml", "prometheus", "cobra", "pflag"} {
			if strings.Contains(path, heavy) {
				t.Errorf("pkg/reader links %s", path)
			}
		}
	}
}

func TestAWrongSettingIsRefusedByName(t *testing.T) {
	rdb, stop := startRedis()
	defer stop()
	for _, c := range []struct {
		setting string
		cfg     reader.Config
	}{
		{"LocalBytes", reader.Config{LocalBytes: -1}},
		{"LocalBytes", reader.Config{LocalBytes: 1, DisableLocal: true}},
		{"HotKeyRate", reader.Config{HotKeyRate: -1}},
		{"HotKeyRate", reader.Config{HotKeyRate: 1, DisableHotKeys: true}},
		{"Prefix", reader.Config{Prefix: "{shop}"}},
		{"Guard.MaxRate", reader.Config{Guard: dataset.Guard{MaxRate: -1}}},
	} {
		_, err := reader.New(rdb, c.cfg)
		if refused, ok := errors.AsType[*setting.Error](err); !ok || refused.Setting != c.setting {
			t.Errorf("%+v: got %v, want an error about %s", c.cfg, err, c.setting)
		}
	}
	if _, err := reader.New(nil, reader.Config{}); err == nil {
		t.Error("a nil Redis client was accepted")
	}
}
