package codec_test

import (
	"container/list"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/everwarm/everwarm/internal/codec"
)

type object = map[string]any

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

func mustCodec[V any]() *codec.Codec[V] { return must(codec.New[V]()) }

func encode[V any](v V) string { return string(must(mustCodec[V]().Encode(v))) }

func decode[V any](payload string) (V, error) { return mustCodec[V]().Decode(payload) }

func toJSON(payload string) string { return string(must(codec.AppendJSON(nil, payload))) }

// pack writes a payload with the plain library.
func pack(tb testing.TB, v any) string {
	tb.Helper()
	b, err := msgpack.Marshal(v)
	if err != nil {
		tb.Fatal(err)
	}
	return string(b)
}

func equal[V any](t *testing.T, got, want V) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%T:\ngot  %+v\nwant %+v", want, got, want)
	}
}

func fails(t *testing.T, err, want error, text string) {
	t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q naming %q", err, want, text)
	}
}

func roundTrips[V any](t *testing.T, values ...V) {
	t.Helper()
	c := mustCodec[V]()
	for _, v := range values {
		got, err := c.Decode(encode(v))
		if err != nil {
			t.Errorf("%T: %v", v, err)
		}
		equal(t, got, v)
		equal(t, c.Clone(&got), v)
	}
}

type tree struct {
	Name     string
	Next     *tree
	Children []tree
}

type Audit struct{ By string }

type base struct{ ID int }

type embedding struct {
	base
	*Audit
	time.Time
	Note string
}

// point has msgpack's byte methods, and queue its stream methods.
type point struct{ x, y int }

func (p point) MarshalMsgpack() ([]byte, error) { return msgpack.Marshal([]int{p.x, p.y}) }

func (p *point) UnmarshalMsgpack(b []byte) error {
	var xy [2]int
	err := msgpack.Unmarshal(b, &xy)
	p.x, p.y = xy[0], xy[1]
	return err
}

type queue struct{ items *list.List }

func newQueue(head string) queue {
	q := queue{list.New()}
	q.items.PushBack(head)
	return q
}

func (q queue) EncodeMsgpack(e *msgpack.Encoder) error { return e.Encode(q.items.Front().Value) }

func (q *queue) DecodeMsgpack(d *msgpack.Decoder) error {
	head, err := d.DecodeString()
	*q = newQueue(head)
	return err
}

// settings is a JSON column as database/sql programs write it.
type settings struct{ Tags []string }

func (s settings) Value() (driver.Value, error) { return json.Marshal(s) }

func (s *settings) Scan(src any) error { return json.Unmarshal(src.([]byte), s) }

type blob struct{ b []byte }

func (b blob) MarshalBinary() ([]byte, error) { return b.b, nil }

func (b *blob) UnmarshalBinary(data []byte) error {
	b.b = data
	return nil
}

func noon() time.Time { return time.Date(2024, 2, 29, 12, 0, 0, 123456000, time.UTC) }

func TestValuesRoundTrip(t *testing.T) {
	type day time.Time
	id := uuid.MustParse("0191e0a8-7b7c-7def-8123-456789abcdef")
	roundTrips[int64](t, 0, -1, -33, 128, math.MinInt64, math.MaxInt64)
	roundTrips[int8](t, -128, 127)
	roundTrips[uint64](t, math.MaxUint64)
	roundTrips[float32](t, 0.1, float32(math.Inf(-1)))
	roundTrips(t, "", "\xff\x00é", strings.Repeat("x", 70000))
	roundTrips(t, nil, []byte{}, []byte{1})
	roundTrips(t, nil, []int{}, make([]int, 100_000))
	roundTrips(t, nil, map[int]string{}, map[int]string{-1: "a", 7: "b"})
	roundTrips(t, map[uuid.UUID][]int{id: {1}, {}: nil})
	roundTrips(t, map[netip.Addr]bool{netip.MustParseAddr("::1"): true})
	roundTrips(t, [2][]string{{"a"}, nil})
	roundTrips(t, [3]byte{1, 2, 3})
	roundTrips(t, nil, new(0))
	roundTrips(t, struct{}{})
	roundTrips(t, tree{"a", &tree{Name: "b"}, []tree{{Name: "c"}}})
	roundTrips(t, embedding{base{1}, &Audit{"x"}, noon(), "n"}, embedding{Note: "no audit"})
	roundTrips(t, time.Time{}, noon(), time.Unix(1, 0).UTC(), time.Date(-4000, 1, 1, 0, 0, 0, 1, time.UTC))
	roundTrips(t, day(noon()))
	roundTrips(t, -90*time.Minute)
	roundTrips(t, sql.NullString{}, sql.NullString{Valid: true})
	roundTrips(t, sql.NullTime{}, sql.NullTime{Time: noon(), Valid: true})
	roundTrips(t, sql.NullInt16{Int16: -1, Valid: true})
	roundTrips(t, sql.Null[[]int]{V: []int{1}, Valid: true})
	roundTrips(t, nil, json.RawMessage(`{"b": 1.10, "a": 1e400}`))
	roundTrips(t, json.Number("1.10"))
	roundTrips(t, codec.Raw("\x92\x01\xc0"))
	roundTrips(t, decimal.RequireFromString("-12345678901234567890.123456789"))
	roundTrips(t, decimal.NullDecimal{}, decimal.NewNullDecimal(decimal.New(15, -1)))
	roundTrips(t, nil, new(big.Int).Lsh(big.NewInt(1), 100))
	roundTrips(t, big.NewRat(1, 3))
	roundTrips(t, pgtype.Numeric{}, pgtype.Numeric{Int: big.NewInt(125), Exp: -2, Valid: true})
	roundTrips(t, pgtype.Timestamptz{Time: noon(), Valid: true}, pgtype.Timestamptz{InfinityModifier: pgtype.Infinity, Valid: true})
	roundTrips(t, pgtype.Interval{Months: 1, Days: 2, Microseconds: 3, Valid: true})
	roundTrips(t, uuid.NullUUID{}, uuid.NullUUID{UUID: id, Valid: true})
	roundTrips(t, netip.Prefix{}, netip.MustParsePrefix("10.0.0.0/8"))
	roundTrips(t, nil, net.ParseIP("::1"))
	roundTrips(t, must(url.Parse("https://user@example.com/a?b=c")))
	roundTrips(t, slog.LevelWarn)
	roundTrips(t, point{1, 2})
	roundTrips(t, newQueue("a"))
	roundTrips(t, settings{[]string{"a"}})
	roundTrips(t, blob{[]byte{1}})
	roundTrips[any](t, nil, object{"a": []any{int64(-1), uint64(math.MaxUint64), 1.5, "s", []byte{1}, true, noon(), nil, object{}}})
}

func TestEncodeWritesWhatOtherLanguagesRead(t *testing.T) {
	type row struct {
		Secret string `json:"-"`
		Hidden func() `msgpack:"-"`
		Empty  string `json:"empty,omitempty"`
		Both   int    `json:"j"               msgpack:"m"`
		Audit
		Price  decimal.Decimal
		ID     uuid.UUID
		At     time.Time
		ByID   map[int]int
		Extras any
	}
	got := toJSON(encode(row{
		Price: decimal.New(125, -2), At: noon().In(time.FixedZone("", 3600)),
		ByID: map[int]int{10: 0, 2: 0, -1: 0, -200: 0}, Extras: object{"b": object{"ID": 1}, "aa": []any{1}, "c": nil},
	}))
	equal(t, got, `{"empty":"","m":0,"By":"","Price":"1.25","ID":"00000000-0000-0000-0000-000000000000",`+
		`"At":"2024-02-29T13:00:00.123456+01:00","ByID":{"-200":0,"-1":0,"2":0,"10":0},"Extras":{"aa":[1],"b":{"ID":1},"c":null}}`)
}

func refused[V any](t *testing.T, text string) {
	t.Helper()
	if _, err := codec.New[V](); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s: got %v, want it to name %q", reflect.TypeFor[V](), err, text)
	}
}

func TestNewCodecRefuses(t *testing.T) {
	type loop *loop
	type Self struct{ *Self }
	refused[struct{ In []struct{ C chan int } }](t, "field In.C")
	refused[struct{ F func() }](t, "field F")
	refused[struct{ R io.Reader }](t, "field R")
	refused[struct{ Z complex128 }](t, "field Z")
	refused[struct{ B strings.Builder }](t, "field B")
	refused[struct{ M map[float64]int }](t, "field M")
	refused[struct{ UserID, UserId int }](t, "matches the field UserID") //nolint:revive // the clash is the point
	refused[struct {
		A int `db:"B"`
		B int
	}](t, "matches the field B")
	refused[loop](t, "itself")
	refused[Self](t, "itself")
}

func encodeError[V any](v V) error {
	_, err := mustCodec[V]().Encode(v)
	return err
}

func TestEncodeRefuses(t *testing.T) {
	ring := &tree{}
	ring.Next = ring
	self := object{}
	self["a"], self["b"] = self, self
	doubling := []any{strings.Repeat("x", 1000)}
	for range 60 {
		doubling = []any{doubling, doubling}
	}
	fails(t, encodeError(ring), codec.ErrLimit, "100 deep")
	fails(t, encodeError(self), codec.ErrLimit, "100 deep")
	fails(t, encodeError(doubling), codec.ErrLimit, "16 MB")
	fails(t, encodeError(make([]struct{}, math.MaxInt32)), codec.ErrLimit, "16 MB")
	fails(t, encodeError(make([]byte, codec.MaxValue-4)), codec.ErrLimit, "16 MB")
	equal(t, len(encode(make([]byte, codec.MaxValue-5))), codec.MaxValue)
	fails(t, encodeError(object{"a": []any{func() {}}}), codec.ErrSchema, "[a][0]")
	fails(t, encodeError(codec.Raw("\x92")), codec.ErrSchema, "msgpack")
	fails(t, encodeError(json.RawMessage("{")), codec.ErrSchema, "JSON")
	fails(t, encodeError(queue{}), codec.ErrSchema, "panicked")
	fails(t, encodeError(map[time.Time]int{noon(): 1, noon().Local(): 2}), codec.ErrSchema, "alike")
}

func TestDepthLimitIsTheSameEverywhere(t *testing.T) {
	type nest []nest
	deepest := strings.Repeat("\x91", codec.MaxDepth-1) + "\x90"
	v := must(decode[nest](deepest))
	equal(t, encode(v), deepest)
	equal(t, encode(must(decode[any](deepest))), deepest)
	equal(t, len(toJSON(deepest)), 2*codec.MaxDepth)
	fails(t, encodeError(nest{v}), codec.ErrLimit, "")
	for _, err := range decodeErrors("\x91" + deepest) {
		fails(t, err, codec.ErrLimit, "")
	}
	_, err := decode[nest]("\x91" + deepest)
	fails(t, err, codec.ErrLimit, "")
}

func TestAppendJSON(t *testing.T) {
	payload := pack(t, []any{uint64(math.MaxUint64), float32(0.1), -2.5, math.NaN(), math.Inf(-1), []byte("hi"), "<\"\n", false, nil, noon()})
	equal(t, string(must(codec.AppendJSON([]byte("x"), payload))),
		`x[18446744073709551615,0.1,-2.5,"NaN","-Infinity","aGk=","<\"\n",false,null,"2024-02-29T12:00:00.123456Z"]`)
	_, err := codec.AppendJSON(nil, "\x81\x90\x01")
	fails(t, err, codec.ErrSchema, "key")
}

func ExampleCodec() {
	type sku struct {
		Name      string
		UnitPrice float64
	}
	row, _ := msgpack.Marshal(map[string]any{"name": "Kettle", "unit_price": "24.50", "stock": 3})
	skus, _ := codec.New[sku]()
	fmt.Println(skus.Decode(string(row)))
	// Output: {Kettle 24.5} <nil>
}
