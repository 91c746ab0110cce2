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

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/envelope"
)

func header() envelope.Header {
	return envelope.Header{
		Version: 0x0102030405, Begun: 0x1000 - 0x20, Loaded: 0x1000, Used: 0x2000,
		TTL: time.Second, MaxStale: 2 * time.Second, Retain: 4 * time.Second,
		Generation: 0xa1b2c3d4, Flags: envelope.Marked, Copies: 3,
	}
}

func seal(tb testing.TB, h envelope.Header, payload string) string {
	tb.Helper()
	b, err := envelope.Seal(h, []byte(payload))
	if err != nil {
		tb.Fatal(err)
	}
	return string(b)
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
		want.TTL, want.Copies = time.Duration(r.IntN(1<<24))*time.Millisecond, uint8(r.IntN(envelope.MaxCopies+1))
		raw := seal(t, want, string(payload))
		want.Checksum = crc32.ChecksumIEEE([]byte(raw[envelope.HeaderSize:]))
		if len(raw) < envelope.HeaderSize+len(payload) {
			want.Flags |= envelope.Compressed
		}
		if got, plain, err := envelope.Open(raw); err != nil || got != want || plain != string(payload) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	good := seal(t, header(), "\xa5hello")
	with := func(raw string, at int, b byte) string { return raw[:at] + string([]byte{b}) + raw[at+1:] }
	compressed := func(payload string) string { return with(seal(t, header(), payload), 5, byte(envelope.Compressed)) }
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
	_, err := envelope.Seal(header(), make([]byte, codec.MaxValue+1))
	if !errors.Is(err, codec.ErrLimit) || !strings.Contains(err.Error(), "16 MB") {
		t.Errorf("a value past the limit gave %v", err)
	}
}

func TestPhase(t *testing.T) {
	at := func(seconds int) envelope.Time { return envelope.Time(1e15).Add(time.Duration(seconds) * time.Second) }
	for _, c := range []struct {
		flags      envelope.Flags
		now, until int
		want       envelope.Phase
	}{
		{0, 0, 90, envelope.Fresh}, {0, 89, 90, envelope.Fresh}, {0, 90, 100, envelope.Due},
		{0, 100, 300, envelope.Stale}, {0, 300, 1100, envelope.Retained}, {0, 1100, 1100, envelope.Dead},
		{0, -59, 90, envelope.Fresh}, {0, -61, 300, envelope.Stale},
		{envelope.Marked, 0, 300, envelope.Stale}, {envelope.Marked, 300, 1100, envelope.Retained},
		{envelope.Void, 0, 0, envelope.Dead},
	} {
		h := envelope.Header{Flags: c.flags, Loaded: at(0), TTL: 100 * time.Second, MaxStale: 200 * time.Second, Retain: 1000 * time.Second}
		if got, until := h.Phase(at(c.now)); got != c.want || until != at(c.until) {
			t.Errorf("%+v: got %d until %v", c, got, until.Sub(at(0)))
		}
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
		if min(h.TTL, h.MaxStale, h.Retain) < 0 || h.Begun > h.Loaded || h.Copies > envelope.MaxCopies {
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
		for _, raw := range []string{raw, sealed[:5] + string([]byte{byte(envelope.Compressed)}) + sealed[6:]} {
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
