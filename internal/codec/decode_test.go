package codec_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"math/big"
	"math/rand"
	"net/netip"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/quick"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/everwarm/everwarm/internal/codec"
)

// fills checks that a column's value fills a field.
func fills[V any](t *testing.T, column any, want V) {
	t.Helper()
	got, err := decode[struct{ MyCol V }](pack(t, object{"my_col": column}))
	if err != nil {
		t.Errorf("%v: %v", column, err)
	}
	equal(t, got.MyCol, want)
}

func cannotFill[V any](t *testing.T, columns ...any) {
	t.Helper()
	for _, column := range columns {
		got, err := decode[struct{ MyCol V }](pack(t, object{"my_col": column}))
		if !errors.Is(err, codec.ErrSchema) || !strings.Contains(err.Error(), "field MyCol") {
			t.Errorf("%#v into %T: got %v, %v", column, got.MyCol, got.MyCol, err)
		}
	}
}

func TestNumbers(t *testing.T) {
	const long = "12345678901234567890.1234567890"
	fills(t, long, long)
	fills(t, long, json.Number(long))
	fills(t, long, decimal.RequireFromString(long))
	fills(t, long, decimal.NewNullDecimal(decimal.RequireFromString(long)))
	fills(t, long, 12345678901234567890.1234567890)
	fills(t, "0.25", big.NewRat(1, 4))
	fills(t, "12.00", big.NewInt(12))
	fills(t, "1.25", pgtype.Numeric{Int: big.NewInt(125), Exp: -2, Valid: true})
	fills(t, "NaN", pgtype.Numeric{NaN: true, Valid: true})
	fills(t, 7, pgtype.Numeric{Int: big.NewInt(7), Valid: true})
	fills(t, "-Infinity", math.Inf(-1))
	fills(t, "-128.00", int8(-128))
	fills(t, "18446744073709551615", uint64(math.MaxUint64))
	fills(t, -3.0, -3)
	fills(t, 3, float32(3))
	fills(t, -3, -3.0)
	fills(t, 1<<53+2, float64(1<<53+2))
	cannotFill[float64](t, 1<<53+1)
	cannotFill[float32](t, 1<<24+1)
	fills(t, 2.5, json.Number("2.5"))
	fills(t, 7, big.NewInt(7))
	fills(t, 4, slog.LevelWarn)
	fills(t, float32(0.1), decimal.New(1, -1))
	fills[any](t, uint8(200), int64(200))
	cannotFill[int8](t, 128, -129, 300, "128", 1.5, "1.5", "NaN", "", ".0", math.NaN(), math.Inf(1), true)
	cannotFill[uint8](t, 256, -1, "-1", -1.0)
	cannotFill[int64](t, uint64(1<<63), float64(1<<63), "9223372036854775808")
	cannotFill[uint64](t, -1, float64(1<<64))
	cannotFill[float32](t, 1e39, "1e39", "text", true)
	cannotFill[sql.NullInt16](t, 1<<15)
	cannotFill[big.Int](t, "1.5", 1.5)
	cannotFill[decimal.Decimal](t, "NaN", math.NaN())
	cannotFill[string](t, 1, true, []int{})
	cannotFill[bool](t, 1, "true")
}

func TestTimes(t *testing.T) {
	fills(t, noon().In(time.FixedZone("", -7200)), noon())
	fills(t, noon(), "2024-02-29T12:00:00.123456Z")
	fills(t, noon(), pgtype.Timestamptz{Time: noon(), Valid: true})
	fills(t, "2024-02-29T13:00:00.123456+01:00", noon().In(time.FixedZone("", 3600)))
	fills(t, "2024-02-29T12:00:00.123456+00:00", noon())
	fills(t, "2024-02-29T12:00:00.123456", noon())
	fills(t, "-infinity", pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true})
	fills(t, "00:00:01.5", pgtype.Time{Microseconds: 1_500_000, Valid: true})
	fills(t, "PT0S", time.Duration(0))
	fills(t, "PT-1.5S", -1500*time.Millisecond)
	fills(t, "P-3DT4H-5M6.000001S", -68*time.Hour-5*time.Minute+6*time.Second+time.Microsecond)
	fills(t, "P1Y2M3DT4H5M6.5S", pgtype.Interval{Months: 14, Days: 3, Microseconds: 14706_500000, Valid: true})
	fills(t, "P-1MT-1.5S", pgtype.Interval{Months: -1, Microseconds: -1_500000, Valid: true})
	cannotFill[time.Time](t, "infinity", "-infinity", 1)
	cannotFill[time.Duration](t, "P1M", "P1Y2D", "P", "PT5", "P200000D", "P106751DT24H", "PT9999999H")
}

func TestOtherColumns(t *testing.T) {
	id := uuid.MustParse("0191e0a8-7b7c-7def-8123-456789abcdef")
	fills(t, id.String(), id)
	fills(t, id.String(), [16]byte(id))
	fills(t, id.String(), pgtype.UUID{Bytes: id, Valid: true})
	fills(t, "10.0.0.1", netip.MustParseAddr("10.0.0.1"))
	fills(t, "text", []byte("text"))
	fills(t, [][]any{{1, nil}}, [][]*int{{new(1), nil}})
	fills(t, object{"7": "a"}, map[int]string{7: "a"})
	fills(t, object{"a": []any{1, 2.5, "x"}}, json.RawMessage(`{"a":[1,2.5,"x"]}`))
	fills(t, object{"Tags": []string{"a"}}, settings{[]string{"a"}})
	fills(t, []int{1}, codec.Raw("\x91\x01"))
	cannotFill[[16]byte](t, "short", []byte{1})
	cannotFill[[2]int](t, []int{1}, []int{1, 2, 3})
	cannotFill[netip.Addr](t, "nowhere", object{})
}

func TestNull(t *testing.T) {
	fills[*int](t, nil, nil)
	fills[[]int](t, nil, nil)
	fills[object](t, nil, nil)
	fills[any](t, nil, nil)
	fills(t, nil, sql.NullInt64{})
	fills(t, nil, pgtype.Text{})
	fills(t, nil, decimal.NullDecimal{})
	cannotFill[int](t, nil)
	cannotFill[float64](t, nil)
	cannotFill[bool](t, nil)
	cannotFill[string](t, nil)
	cannotFill[time.Time](t, nil)
	cannotFill[base](t, nil)
	cannotFill[uuid.UUID](t, nil)
	cannotFill[decimal.Decimal](t, nil)
	cannotFill[netip.Addr](t, nil)
}

// row writes a map whose keys keep their order.
func row(tb testing.TB, pairs ...any) string {
	tb.Helper()
	payload := string([]byte{0x80 | byte(len(pairs)/2)})
	for _, v := range pairs {
		payload += pack(tb, v)
	}
	return payload
}

func TestFieldsMatchByNameWhateverCameBefore(t *testing.T) {
	type line struct {
		UnitPrice int
		Qty       int
		Note      string `everwarm:"optional"`
	}
	cases := []struct {
		payload string
		want    line
		problem string
	}{
		{row(t, "unit_price", 1, "qty", 2, "note", "n"), line{1, 2, "n"}, ""},
		{row(t, "unit_price", 1, "note", "n", "qty", 2), line{1, 2, "n"}, ""},
		{row(t, "QTY", 2, "UnitPrice", 1), line{1, 2, ""}, ""},
		{row(t, "unit_price", 1, "qty", 2, "extra", []any{object{"a": 1}}), line{1, 2, ""}, ""},
		{row(t, "unit_price", 1, "qty", 2, 7, 7), line{1, 2, ""}, ""},
		{row(t, "unit_price", 1, "note", "n", "qty2", 2), line{}, "field [0].Qty: it is missing"},
		{row(t, "unit_price", 1, "qty", 2, "unitPrice", 3), line{}, "field [0].UnitPrice: two names"},
		{row(t, "unit_price", 1, "qty", nil, "note", "n"), line{}, "field [0].Qty: int cannot hold NULL"},
	}
	c := mustCodec[[1]line]()
	var wg sync.WaitGroup
	for seed := range int64(4) {
		wg.Go(func() {
			for r, i := rand.New(rand.NewSource(seed)), 0; i < 500; i++ {
				next := cases[r.Intn(len(cases))]
				got, err := c.Decode("\x91" + next.payload)
				equal(t, got[0], next.want)
				if err != nil || next.problem != "" {
					fails(t, err, codec.ErrSchema, next.problem)
				}
			}
		})
	}
	wg.Wait()
}

type everything struct {
	B   bool
	I8  int8
	I16 int16
	I32 int32
	I   int64
	U8  uint8
	U16 uint16
	U32 uint32
	U   uint64
	F32 float32
	F   float64
	S   string
	Bin []byte
	Arr [3]int16
	Ptr *string
	Map map[string][]int32
	IDs map[int64]base
	In  []struct{ P *base }
}

func TestCodecAgreesWithMsgpack(t *testing.T) {
	r := rand.New(rand.NewSource(1))
	c := mustCodec[everything]()
	for range 300 {
		generated, _ := quick.Value(reflect.TypeFor[everything](), r)
		v := generated.Interface().(everything)
		v.I >>= r.Intn(64)
		v.U >>= r.Intn(64)
		// The library writes integers at their full width, and the codec at their least.
		for _, payload := range []string{pack(t, v), string(must(c.Encode(v)))} {
			var theirs everything
			if err := msgpack.Unmarshal([]byte(payload), &theirs); err != nil {
				t.Fatal(err)
			}
			ours := must(c.Decode(payload))
			equal(t, ours, v)
			equal(t, c.Clone(&ours), v)
			if len(v.Bin) == 0 {
				theirs.Bin = v.Bin
			}
			equal(t, ours, theirs)
			equal(t, encode(ours), encode(v))
		}
		at := time.Unix(r.Int63()>>(20+r.Intn(43))-r.Int63n(2)<<33, r.Int63n(2)*r.Int63n(1e9))
		equal(t, must(decode[time.Time](pack(t, at))), at.UTC())
	}
}

func TestListsOfRowsAgreeWithMsgpack(t *testing.T) {
	type short struct {
		A, Eight678, Fifteen89012345, Sixteen890123456 int64
		S                                              string
	}
	r := rand.New(rand.NewSource(2))
	number := func() int64 { return int64(r.Uint64()) >> r.Intn(64) }
	c := mustCodec[[]short]()
	for range 200 {
		rows := make([]short, r.Intn(20))
		for i := range rows {
			rows[i] = short{number(), number(), number(), number(), strings.Repeat("x", r.Intn(40))}
		}
		payload := must(c.Encode(rows))
		theirs := []short{}
		must(0, msgpack.Unmarshal(payload, &theirs))
		equal(t, must(c.Decode(string(payload))), theirs)
		equal(t, theirs, rows)
	}
}

func decodeError[V any](payload string) error {
	_, err := decode[V](payload)
	return err
}

func decodeErrors(payload string) []error {
	_, err := codec.AppendJSON(nil, payload)
	return []error{
		err, decodeError[any](payload), decodeError[codec.Raw](payload), decodeError[[]everything](payload),
		decodeError[map[int]int](payload), decodeError[tree](payload), decodeError[string](payload), decodeError[point](payload),
	}
}

func TestDamage(t *testing.T) {
	whole := "\x92" + encode(everything{S: "text", U: 1 << 40}) + encode(noon())
	payloads := []string{
		whole + "\x00", "\xc1", "\xdd\xff\xff\xff\xff", "\xdf\xff\xff\xff\xff", "\xdb\xff\xff\xff\xff", "\xc6\xff\xff\xff\xff",
		"\xc9\xff\xff\xff\xff", "\xd4\xff\x00", "\xd7\xff\xff\xff\xff\xff\x00\x00\x00\x00",
	}
	for end := range len(whole) {
		payloads = append(payloads, whole[:end])
	}
	for _, payload := range payloads {
		for _, err := range decodeErrors(payload) {
			fails(t, err, codec.ErrDamaged, "")
		}
	}
}

func TestLengthsDoNotDriveAllocation(t *testing.T) {
	payload := "\xdd\x00\x10\x00\x00" + strings.Repeat("\xc0", 1<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	fails(t, decodeError[[][100]int](payload), codec.ErrSchema, "[0]")
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > 1<<20 {
		t.Errorf("a refused payload allocated %d bytes", took)
	}
}

// settles checks that a payload is refused with a known error, or gives a value
// that is written and read again unchanged.
func settles[V any](t *testing.T, c *codec.Codec[V], payload string) {
	t.Helper()
	v, err := c.Decode(payload)
	if errors.Is(err, codec.ErrSchema) || errors.Is(err, codec.ErrDamaged) || errors.Is(err, codec.ErrLimit) {
		return
	}
	first := must(c.Encode(c.Clone(&v)))
	if second := must(c.Encode(must(c.Decode(string(first))))); err != nil || string(first) != string(second) || c.Size(&v, len(payload)) <= 0 {
		t.Fatalf("%T: %v: %x became %x", v, err, first, second)
	}
}

func FuzzDecode(f *testing.F) {
	type mixed struct {
		everything `everwarm:"optional"`
		*Audit
		T time.Time       `everwarm:"optional"`
		D time.Duration   `everwarm:"optional"`
		J json.RawMessage `everwarm:"optional"`
		N sql.NullInt32   `everwarm:"optional"`
		A netip.Addr      `everwarm:"optional"`
		X uuid.UUID       `everwarm:"optional"`
		K []mixed         `everwarm:"optional"`
	}
	f.Add(encode(mixed{K: []mixed{{Audit: &Audit{}}}}))
	f.Add(row(f, "d", "P1DT2H3.5S", "t", noon(), "i", "12.00", "j", object{"a": 1.5}, "ids", map[int]base{1: {}}))
	f.Add(row(f, []byte("j"), []any{0, true, 1, "1.50"}, "j", []any{1.5}))
	anything, structs := mustCodec[any](), mustCodec[mixed]()
	f.Fuzz(func(t *testing.T, payload string) {
		settles(t, anything, payload)
		settles(t, structs, payload)
		if text, err := codec.AppendJSON(nil, payload); err == nil && !json.Valid(text) {
			t.Fatalf("not JSON: %s", text)
		}
	})
}
