package codec_test

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
)

func asJSON[V any](t *testing.T, v V) string {
	t.Helper()
	c, err := codec.New[V]()
	if err != nil {
		t.Fatal(err)
	}
	payload, err := c.Encode(v)
	if err != nil {
		t.Fatal(err)
	}
	text, err := codec.AppendJSON(nil, string(payload))
	if size := codec.JSONSize(string(payload)); err != nil || size < len(text) || size > 2*len(text)+64 {
		t.Errorf("%.40s takes %d bytes, and was given %d: %v", text, len(text), size, err)
	}
	return string(text)
}

func TestJSONSizeIsABoundThatWastesLittle(t *testing.T) {
	for _, v := range []any{
		nil, false, 0, 9, 999, math.MinInt64, uint64(math.MaxUint64), 0.1, -1.0 / 3, -math.MaxFloat64, math.SmallestNonzeroFloat64, math.Inf(-1),
		time.Unix(1<<33, 123456789).UTC(), []byte("1234"), []any{}, map[string]any{"a": []any{nil, true, ""}},
	} {
		asJSON(t, v)
	}
	asJSON(t, map[int]bool{1: true})
	// Long texts are escaped in pieces, which must not cut a character.
	for _, piece := range []string{"x", "\x01", "\"\\\n", "字", "é\u2028", "\xff", "\x80", "a😀"} {
		var want bytes.Buffer
		text, encoder := strings.Repeat(piece, 34_000/len(piece)), json.NewEncoder(&want)
		if err := encoder.Encode(text); err != nil || asJSON(t, text)+"\n" != want.String() {
			t.Errorf("a text of %q is not written as encoding/json writes it", piece)
		}
	}
}

func TestARawMessageStaysJSON(t *testing.T) {
	if got := asJSON(t, []json.RawMessage{json.RawMessage(`{"a": 1.50}`), nil}); got != `[{"a":1.50},null]` {
		t.Errorf("got %s", got)
	}
	fills(t, []byte(`{"stored": "as bytes"}`), json.RawMessage(`{"stored": "as bytes"}`))
}
