package envelope_test

import (
	"encoding/hex"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const compressedFlag = 2

func header() envelope.Header {
	return envelope.Header{
		Version: 0x0102030405, Begun: 0x1000 - 0x20, Loaded: 0x1000, Used: 0x2000,
		TTL: time.Second, MaxStale: 2 * time.Second, Retain: 4 * time.Second,
		Generation: 0xa1b2c3d4, Marked: true, Copies: 3,
	}
}

func seal(tb testing.TB, h envelope.Header, payload string) string {
	tb.Helper()
	b, err := h.Seal([]byte(payload))
	if err != nil {
		tb.Fatal(err)
	}
	return b
}

func TestFormatOneNeverChanges(t *testing.T) {
	const want = "9d" + "a3657731" + "04" + "03" +
		"cf0000000102030405" + "cf0000000000001000" + "cf0000000000002000" + "ce00000020" + "cea1b2c3d4" +
		"ca447a0000" + "ca44fa0000" + "ca457a0000" + "cee8b7be43" + "61"
	if got := hex.EncodeToString([]byte(seal(t, header(), "a"))); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestPlainMsgpackReadsAnEnvelope(t *testing.T) {
	for _, value := range []string{"small", strings.Repeat("large", 5000)} {
		var items []any
		if err := msgpack.Unmarshal([]byte(seal(t, header(), pack(t, value))), &items); err != nil || len(items) != 13 {
			t.Fatalf("got %d items, %v", len(items), err)
		}
		want := []any{uint64(0x0102030405), uint64(0x1000), uint64(0x2000), uint32(0x20), uint32(0xa1b2c3d4), float32(1000)}
		if items[0] != "ew1" || !reflect.DeepEqual(items[3:9], want) {
			t.Errorf("the header reads as %v", items[:12])
		}
		block, compressed := items[12].([]byte)
		if compressed != (len(value) > 8<<10) {
			t.Fatalf("compressed is %v for %d bytes", compressed, len(value))
		}
		if !compressed {
			equal(t, items[12], any(value))
		} else if plain, err := snappy.Decode(nil, block); err != nil || string(plain) != pack(t, value) {
			t.Errorf("the block is not the payload: %v", err)
		}
	}
}

func TestOpenReturnsWhatWasSealed(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		payload := make([]byte, r.IntN(1<<r.IntN(16)))
		alphabet := 1 + 255*r.IntN(2)
		for i := range payload {
			payload[i] = byte(r.IntN(alphabet))
		}
		want := header()
		want.Version, want.Generation = envelope.Time(r.Int64N(1<<53)), r.Uint32()
		want.TTL, want.Copies = time.Duration(r.IntN(1<<24))*time.Millisecond, uint8(r.IntN(cachekey.MaxCopies+1))
		want.LagFrom = []envelope.Time{0, want.Version, want.Begun}[r.IntN(3)]
		raw := seal(t, want, string(payload))
		want.Checksum = crc32.ChecksumIEEE([]byte(raw[envelope.HeaderSize:]))
		if got, plain, err := envelope.Open(raw); err != nil || got != want || plain != string(payload) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	good := seal(t, header(), "\xa5hello")
	with := func(raw string, at int, b byte) string { return raw[:at] + string([]byte{b}) + raw[at+1:] }
	compressed := func(payload string) string { return with(seal(t, header(), payload), 5, compressedFlag) }
	for name, c := range map[string]struct {
		raw  string
		want error
	}{
		"nothing":           {"", envelope.ErrForeign},
		"another's value":   {`{"id":1}`, envelope.ErrForeign},
		"a short header":    {good[:40], codec.ErrDamaged},
		"a short payload":   {good[:len(good)-1], codec.ErrDamaged},
		"a changed payload": {with(good, 66, 'x'), codec.ErrDamaged},
		"an unknown flag":   {with(good, 5, 0x40), codec.ErrDamaged},
		"too many copies":   {with(good, 6, 200), codec.ErrDamaged},
		"a wrong code":      {with(good, 16, 0), codec.ErrDamaged},
		"a negative TTL":    {with(good, 45, 0xc4), codec.ErrDamaged},
		"a 4 GB block":      {compressed("\xc6\x00\x00\x00\x05\xff\xff\xff\xff\x0f"), codec.ErrDamaged},
		"a broken block":    {compressed("\xc6\x00\x00\x00\x02\x09\xff"), codec.ErrDamaged},
	} {
		if _, _, err := envelope.Open(c.raw); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	_, err := new(header()).Seal(make([]byte, codec.MaxValue+1))
	if !errors.Is(err, codec.ErrLimit) || !strings.Contains(err.Error(), "16 MB") {
		t.Errorf("a value past the limit gave %v", err)
	}
}

func TestState(t *testing.T) {
	at := func(seconds int) envelope.Time { return envelope.Time(1e15).Add(time.Duration(seconds) * time.Second) }
	// The stale generations wrap around zero.
	generation := envelope.Generation{Current: 1, Stale: 3}
	current, marked := envelope.Header{Generation: 1}, envelope.Header{Generation: 1, Marked: true}
	for _, c := range []struct {
		h          envelope.Header
		now, until int
		want       string
		needsLoad  bool
	}{
		{current, 0, 90, "fresh", false}, {current, 89, 90, "fresh", false}, {current, 90, 100, "fresh", true},
		{current, 100, 300, "stale", true}, {current, 300, 1100, "retained", true}, {current, 1100, 1100, "expired", true},
		{current, -59, 90, "fresh", false}, {current, -61, 300, "stale", true},
		{marked, 0, 300, "stale", true}, {marked, 300, 1100, "retained", true},
		{envelope.Header{Generation: 1, Void: true}, 0, 0, "invalidated", true},
		{envelope.Header{Generation: 1<<32 - 2}, 0, 300, "stale", true},
		{envelope.Header{Generation: 1<<32 - 2, Absent: true}, 0, 0, "invalidated", true},
		{envelope.Header{Generation: 1<<32 - 3}, 0, 0, "invalidated", true},
		{envelope.Header{Generation: 2}, 0, 0, "invalidated", true},
	} {
		c.h.Loaded, c.h.TTL, c.h.MaxStale, c.h.Retain = at(0), 100*time.Second, 200*time.Second, 1000*time.Second
		got, until := c.h.State(generation, at(c.now))
		if got.String() != c.want || until != at(c.until) || got.NeedsLoad() != c.needsLoad {
			t.Errorf("%+v: got %v until %v", c, got, until.Sub(at(0)))
		}
		equal(t, [...]bool{got.Fresh(), got.Servable(), got.Dead(), got.Invalidated()},
			[...]bool{c.want == "fresh", c.want == "fresh" || c.want == "stale", c.want == "expired" || c.want == "invalidated", c.want == "invalidated"})
	}
	h := envelope.Header{Used: at(0), Retain: 100 * time.Second}
	equal(t, []envelope.Time{h.ExtendAt(), h.SweepAt()}, []envelope.Time{at(50), at(150)})
}

func FuzzParseHeader(f *testing.F) {
	f.Add(seal(f, header(), ""))
	f.Fuzz(func(t *testing.T, raw string) {
		h, err := envelope.ParseHeader(raw)
		if err != nil && !errors.Is(err, envelope.ErrForeign) && !errors.Is(err, codec.ErrDamaged) {
			t.Fatalf("unclassified: %v", err)
		}
		if min(h.TTL, h.MaxStale, h.Retain) < 0 || h.Begun > h.Loaded || h.Copies > cachekey.MaxCopies {
			t.Fatalf("accepted %+v", h)
		}
	})
}

func FuzzOpen(f *testing.F) {
	f.Add(seal(f, header(), "\xa5hello"))
	f.Add(seal(f, header(), strings.Repeat("a", 9000)))
	f.Fuzz(func(t *testing.T, raw string) {
		// The second input has a true checksum, which lets it reach the decompressor.
		sealed := seal(t, header(), raw[min(len(raw), envelope.HeaderSize):])
		for _, raw := range []string{raw, sealed[:5] + string([]byte{compressedFlag}) + sealed[6:]} {
			h, payload, err := envelope.Open(raw)
			if errors.Is(err, envelope.ErrForeign) || errors.Is(err, codec.ErrDamaged) {
				continue
			}
			if _, again, reopened := envelope.Open(seal(t, h, payload)); err != nil || reopened != nil || again != payload {
				t.Fatalf("open: %v, then %v", err, reopened)
			}
		}
	})
}

func pack(t *testing.T, value string) string {
	t.Helper()
	b, err := msgpack.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
