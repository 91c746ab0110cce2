package behaviour_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestAwkwardIDsAreSeparateValues(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		ids := []string{"1", "1:2", "{a}", "a/b", "a%2Fb", "", ":1", " 1", "a b\n", "é", "}{"}
		probe := testbed.NewProbe(t, func(_ context.Context, keys []string) (map[string]string, error) {
			values := map[string]string{}
			for _, key := range keys {
				values[key] = "is " + key
			}
			return values, nil
		})
		s := serve(w, dataset.Def[string, string]{Name: "word", Load: probe.Load, Hot: dataset.Hot[string]{IDs: []string{"1", ""}, Copies: 3}})
		for _, r := range []*reader.Reader[string, string]{s.process(), s.process()} {
			for _, id := range slices.Concat(ids, ids, ids) {
				equal(t, "the value", get(t, r, id), "is "+id)
			}
		}
		eventually(t, "each key and its copies", func() bool { return len(w.Keys("word:*")) == len(ids)+6 })
		must(t, s.process().RefreshAndWait(t.Context(), ids...))
		for _, id := range ids {
			equal(t, fmt.Sprintf("loads of %q", id), probe.Loads(id), 2)
		}
	})
}

func TestCompositeKeysHaveReadableCanonicalNames(t *testing.T) {
	type key struct {
		Region string
		Shop   int32
		User   uuid.UUID
	}
	inModes(t, perTopology, func(t *testing.T, w *world) {
		probe := computed(t, func(k key) string { return fmt.Sprint(k) })
		k := key{"eu/west", -7, uuid.MustParse("ABCDEF00-0000-0000-0000-000000000001")}
		equal(t, "the value", get(t, serve(w, dataset.Def[key, string]{Name: "feed", Load: probe.Load}).process(), k), fmt.Sprint(k))
		equal(t, "the keys", fmt.Sprint(w.Keys("feed:*")), "[feed:eu%2Fwest/-7/abcdef00-0000-0000-0000-000000000001]")
	})
}

func TestAKeyIsLimitedTo1KB(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		probe := computed(t, func(key string) int { return len(key) })
		r := serve(w, dataset.Def[string, int]{Name: "length", Load: probe.Load}).process()
		longest := strings.Repeat("/", 1024)
		equal(t, "the value", get(t, r, longest), 1024)
		for _, bad := range []string{longest + "x", "\xff"} {
			wantError(t, failure(t, r, bad), reader.ErrBadKey)
			values, err := r.GetMany(t.Context(), []string{bad, "ok"})
			wantError(t, err, reader.ErrBadKey)
			equal(t, "the other key's value", values["ok"], 2)
			testbed.AwaitStores(r, "ok")
			wantError(t, r.Invalidate(t.Context(), bad, "ok"), reader.ErrBadKey)
			equal(t, "the other key after Invalidate", w.Raw("length:ok"), "")
			equal(t, "loads", probe.Loads(bad), 0)
		}
	})
}

// It runs alone, since moving 16 MB keeps the shared server from the other tests.
func TestAValueIsLimitedTo16MB(t *testing.T) {
	w := newWorld(t, servers.Redis(t, sandbox.Single), mode{sandbox.Single, true, true})
	noise := make([]byte, codec.MaxValue)
	_, err := rand.NewChaCha8([32]byte{1}).Read(noise)
	must(t, err)
	probe := computed(t, func(size int) []byte { return noise[:size] })
	r := serve(w, dataset.Def[int, []byte]{Name: "blob", Load: probe.Load, Timeout: time.Minute}).process()

	const largest, tooLarge = codec.MaxValue - 5, codec.MaxValue - 4 // msgpack adds 5 bytes
	equal(t, "the largest value is intact", string(get(t, r, largest)) == string(noise[:largest]), true)
	values, err := r.GetMany(t.Context(), []int{tooLarge, 3})
	wantError(t, err, codec.ErrLimit, "16 MB")
	equal(t, "the other value's size", len(values[3]), 3)
	wantError(t, failure(t, r, tooLarge), codec.ErrLimit)
	equal(t, "loads of the value that is too large", probe.Loads(tooLarge), 1)
	must(t, r.Invalidate(t.Context(), largest))
}

func TestNestingIsLimitedTo100(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		nested := func(depth int) (value any) {
			for range depth {
				value = []any{value}
			}
			return value
		}
		r := serve(w, dataset.Def[int, any]{Name: "deep", Load: computed(t, nested).Load}).process()
		values, err := r.GetMany(t.Context(), []int{100, 101})
		wantError(t, err, codec.ErrLimit, "100")
		equal(t, "the values", fmt.Sprint(values), fmt.Sprint(map[int]any{100: nested(100)}))
	})
}

func TestDamagedEnvelopesAreRebuilt(t *testing.T) {
	sealed := func(payload string) func(string) string {
		return func(raw string) string {
			h, _ := envelope.ParseHeader(raw)
			damaged, _ := h.Seal([]byte(payload))
			return damaged
		}
	}
	damages := []func(raw string) string{
		func(raw string) string { return raw[:5] },
		func(raw string) string { return raw[:20] },
		func(raw string) string { return raw[:envelope.HeaderSize] },
		func(raw string) string { return raw[:len(raw)-1] + "\x07" },
		func(raw string) string { return raw + "x" },
		func(raw string) string { return raw[:5] + strings.Repeat("\xff", 59) + raw[64:] },
		sealed("\xdf\xff\xff\xff\xff"), // a map of 4 billion entries
		sealed("\xc1"),
	}
	inModes(t, mixed, func(t *testing.T, w *world) {
		n := int64(len(damages))
		s := w.shop(2*len(damages), func(def *skuDef) { def.Timeout = time.Minute }) // so that no batch is split
		preload(t, s.process(), 2*n)
		s.Exec("update TABLE set price = 50")
		for _, id := range span(1, 2*n) {
			key := fmt.Sprint("sku:", id)
			w.put(key, damages[id%n](w.Raw(key)))
		}
		r := s.process()
		must(t, r.RefreshAndWait(t.Context(), span(n+1, 2*n)...))
		for _, id := range span(1, 2*n) {
			wantPrice(t, r, id, 50)
			equal(t, "loads", s.Loads(id), 2)
		}
		equal(t, "the damage is logged", w.Log.Has("damaged"), true)
	})
}

func TestKeysThatAreNotOursAreLeftAlone(t *testing.T) {
	inModes(t, mixed, func(t *testing.T, w *world) {
		ctx := t.Context()
		lease := "rebuild:{" + w.Prefix + "sku:4}"
		w.put("sku:1", "a session")
		w.put("sku:2", "")
		must(t, w.RDB.HSet(ctx, w.Prefix+"sku:3", "field", "value").Err())
		w.put(lease, "a lock")
		w.put("sku:5:2", "no copy")
		dump := func() (dumps []string) {
			for _, key := range []string{"sku:1", "sku:2", "sku:3", lease, "sku:5:2"} {
				dumps = append(dumps, w.RDB.Dump(ctx, w.Prefix+key).Val(), w.RDB.PTTL(ctx, w.Prefix+key).Val().String())
			}
			return dumps
		}
		before := dump()

		r := w.shop(6, func(def *skuDef) { def.Hot = dataset.Hot[int64]{IDs: []int64{5}, Copies: 2} }).process()
		for id, key := range map[int64]string{1: "sku:1", 2: "sku:2", 3: "sku:3", 4: lease} {
			wantError(t, failure(t, r, id), reader.ErrUnavailable, w.Prefix+key)
			wantError(t, r.RefreshAndWait(ctx, id), reader.ErrUnavailable, w.Prefix+key)
		}
		for _, change := range []change{refresh, invalidate} {
			wantError(t, change.apply(r, ctx, span(1, 6)...), envelope.ErrForeign, "sku:1", "sku:2", "sku:3")
		}
		values, err := r.GetMany(ctx, span(1, 6))
		failed, _ := errors.AsType[dataset.KeyErrors[int64]](err)
		if len(values) != 2 || len(failed) != 4 {
			t.Errorf("got %v, %v", values, err)
		}
		for range 20 {
			wantPrice(t, r, 5, 100)
		}
		must(t, r.Invalidate(ctx, 5))
		must(t, r.InvalidateAll(ctx))
		equal(t, "the other data is intact", slices.Equal(dump(), before), true)
		equal(t, "the copy's key is logged", w.Log.Has("sku:5:2"), true)
	})
}

func wantMismatch[K comparable](t *testing.T, w *world) {
	t.Helper()
	r := testbed.For(w.client(), dataset.Def[K, int]{Name: "score"})
	var key K
	wantError(t, failure(t, r, key), reader.ErrBadKey, "refreshers")
	wantError(t, r.Invalidate(t.Context(), key), reader.ErrBadKey)
}

func TestAKeyTypeThatDiffersFromTheRefreshersIsRefused(t *testing.T) {
	type key struct{ Game, Player int64 }
	inModes(t, perTopology, func(t *testing.T, w *world) {
		probe := computed(t, func(key) int { return 1 })
		get(t, serve(w, dataset.Def[key, int]{Name: "score", Load: probe.Load}).process(), key{})
		wantMismatch[struct{ Player, Game int64 }](t, w)
		wantMismatch[struct{ Game, Team int64 }](t, w)
		wantMismatch[struct {
			Game   int64
			Player string
		}](t, w)
		wantMismatch[int64](t, w)
		equal(t, "queries", probe.Calls(), 1)
	})
}
