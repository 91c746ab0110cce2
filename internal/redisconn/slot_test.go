package redisconn_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

func TestSlotAgreesWithRedis(t *testing.T) {
	rdb := sandboxtest.Client(t, sandboxtest.Redis(t, sandbox.RedisOptions{Topology: sandbox.Cluster}))
	keys := []string{"", "sku:1001", "rebuild:{sku:1001}", "{}", "{}{a}", "{{a}}", "a{b", "a}b{c}", "{a}{b}"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		key := make([]byte, random.IntN(20))
		for i := range key {
			key[i] = []byte{'{', '}', 'a', byte(random.Uint32()), byte(random.Uint32())}[random.IntN(5)]
		}
		keys = append(keys, string(key))
	}
	for _, key := range keys {
		want, err := rdb.ClusterKeySlot(t.Context(), key).Result()
		if got := redisconn.Slot(key); err != nil || int64(got) != want {
			t.Fatalf("Slot(%q) = %d; Redis says %d, %v", key, got, want, err)
		}
	}
}

func FuzzSlot(f *testing.F) {
	f.Add("rebuild:", "sku:1", "}x{")
	f.Add("}", "\xff", "")
	f.Fuzz(func(t *testing.T, before, tag, after string) {
		got := redisconn.Slot(before + "{" + tag + "}" + after)
		if got < 0 || got >= 16384 {
			t.Fatalf("slot %d", got)
		}
		if tag != "" && !strings.Contains(before, "{") && !strings.Contains(tag, "}") && got != redisconn.Slot(tag) {
			t.Fatalf("the tag %q does not decide the slot", tag)
		}
	})
}
