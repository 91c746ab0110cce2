package codec_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/everwarm/everwarm/internal/codec"
)

func TestAFieldThatIsNotStoredMustBeZero(t *testing.T) {
	type order struct {
		sync.Mutex
		base
		ID     string
		Token  string `json:"-"`
		cents  int64
		cached []int `msgpack:"-"`
		once   *sync.Once
	}
	fails(t, encodeError([]*order{{}, {cents: 1999}}), codec.ErrSchema, "field [1].cents: it is not zero")
	fails(t, encodeError(map[int]*order{7: {Token: "t"}}), codec.ErrSchema, `msgpack:"-"`)
	fails(t, encodeError(&order{base: base{1}}), codec.ErrSchema, "field ID")
	busy := &order{ID: "a", cached: []int{1}, once: new(sync.Once)}
	busy.Lock()
	equal(t, toJSON(encode(busy)), `{"ID":"a"}`)

	// The same holds for a column that such a field would have to take.
	fails(t, decodeError[*order](row(t, "id", "a", "token", "t")), codec.ErrSchema, "field Token")
	fails(t, decodeError[*order](row(t, "id", "a", "cents", 5)), codec.ErrSchema, "field cents")
	equal(t, decodeError[*order](row(t, "id", "a", "token", nil, "cents", 0, "cached", []int{1})), nil)
}

// label changes what it scans, and has no method that writes it.
type label string

func (l *label) Scan(src any) error {
	*l = label(fmt.Sprintf("<%s>", src))
	return nil
}

// cents can be stored only as JSON.
type cents struct{ n int64 }

func (c cents) MarshalJSON() ([]byte, error) { return json.Marshal(c.n) }

func (c *cents) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &c.n) }

// optionalTime has its own SQL methods, and the text methods of its time.
type optionalTime struct {
	time.Time
	Valid bool
}

func (o optionalTime) Value() (driver.Value, error) {
	return sql.NullTime{Time: o.Time, Valid: o.Valid}.Value()
}

func (o *optionalTime) Scan(src any) error {
	o.Time, o.Valid = src.(time.Time)
	return nil
}

func TestMethodsDoNotChangeAValue(t *testing.T) {
	roundTrips(t, []label{"", "a"})
	equal(t, toJSON(encode(label("a"))), `"a"`)
	roundTrips(t, cents{}, cents{1999})
	roundTrips(t, optionalTime{}, optionalTime{noon(), true})
}

// randomValue returns a value of a random type, and counts the parts of it that cannot be stored.
func randomValue(r *rand.Rand, depth int, inAny bool, lossy *int) reflect.Value {
	at := time.Unix(r.Int63n(1<<39)-1<<38, r.Int63n(1e9)).UTC()
	if offset := (r.Intn(47) - 23) * []int{0, 7, 60, 3600}[r.Intn(4)]; offset != 0 {
		at = at.In(time.FixedZone("", offset))
	}
	leaves := []any{r.Int63() - r.Int63(), r.NormFloat64(), fmt.Sprint(r.Int()), r.Intn(2) == 0, []byte{byte(r.Int())}, at}
	typed := []any{
		time.Duration(r.Int63()), json.RawMessage(`{"a": 1.50}`), json.Number("1.50"), label("x"), cents{r.Int63()},
		[]string(nil), sql.NullTime{Time: at, Valid: true}, pgtype.Timestamptz{Time: at, Valid: true}, [2]uint16{1, 2},
	}
	choice := r.Intn(2 + 7*min(depth, 1))
	if inAny && choice > 0 && choice < 7 {
		*lossy++
	}
	if choice < 2 {
		values := [][]any{leaves, typed}[choice]
		return reflect.ValueOf(values[r.Intn(len(values))])
	}
	inner := randomValue(r, depth-1, choice >= 6, lossy)
	switch t := inner.Type(); choice {
	case 2:
		return reflect.Append(reflect.Zero(reflect.SliceOf(t)), inner, inner)
	case 3:
		m := reflect.MakeMap(reflect.MapOf(reflect.TypeFor[int](), t))
		m.SetMapIndex(reflect.ValueOf(r.Int()), inner)
		return m
	case 4:
		if inner.Kind() == reflect.Slice && inner.IsNil() {
			*lossy++
		}
		p := reflect.New(t)
		p.Elem().Set(inner)
		return p
	case 5:
		tag := []reflect.StructTag{``, `json:"a,omitempty"`, `db:"b"`, `json:"-"`}[r.Intn(4)]
		s := reflect.New(reflect.StructOf([]reflect.StructField{{Name: "F", Type: t, Tag: tag}})).Elem()
		if s.Field(0).Set(inner); tag == `json:"-"` && !inner.IsZero() {
			*lossy++
		}
		return s
	case 6:
		return reflect.ValueOf(struct{ Any any }{inner.Interface()})
	case 7:
		return reflect.ValueOf([]any{inner.Interface(), nil})
	}
	return reflect.ValueOf(object{"k": inner.Interface()})
}

func TestARandomValueComesBackOrIsRefused(t *testing.T) {
	r := rand.New(rand.NewSource(3))
	kept, refused := 0, 0
	for range 5000 {
		lossy := 0
		v := randomValue(r, 4, false, &lossy)
		back, err := codec.RoundTrip(v)
		switch {
		case lossy > 0 && errors.Is(err, codec.ErrSchema):
			refused++
		case lossy == 0 && err == nil && reflect.DeepEqual(back.Interface(), v.Interface()):
			kept++
		default:
			t.Fatalf("%#v, with %d parts that cannot be stored, came back as %#v, %v", v, lossy, back, err)
		}
	}
	if kept < 1000 || refused < 1000 {
		t.Errorf("%d values were kept and %d refused", kept, refused)
	}
}

func TestWhatAnInterfaceCanHold(t *testing.T) {
	equal(t, must(decode[any](encode[any]([]any{int8(-1), uint16(2), 3, float32(0.5), noon().Local()}))), any([]any{int64(-1), int64(2), int64(3), 0.5, noon()}))
	fails(t, encodeError(object{"doc": json.RawMessage("{}")}), codec.ErrSchema, "field [doc]: a json.RawMessage inside an interface")
	fails(t, encodeError(object{"tags": []any(nil)}), codec.ErrSchema, "field [tags]: a nil")
	fails(t, encodeError(sql.Null[[]int]{Valid: true}), codec.ErrSchema, "holds a nil")
}

func TestAChosenZoneKeepsItsOffset(t *testing.T) {
	midnight := time.Date(2024, 3, 1, 0, 0, 0, 0, time.FixedZone("Asia/Tokyo", 9*3600))
	const want = "2024-03-01T00:00:00+09:00"
	equal(t, must(decode[time.Time](encode(midnight))).Format(time.RFC3339), want)
	equal(t, must(decode[any](encode[any](midnight))).(time.Time).Format(time.RFC3339), want)
	equal(t, must(decode[pgtype.Date](encode(pgtype.Date{Time: midnight, Valid: true}))).Time.Format(time.RFC3339), want)
	equal(t, toJSON(encode[any](midnight)), `"`+want+`"`)
	equal(t, must(decode[time.Time](encode(midnight.Local()))), midnight.UTC())
}

func keepsMessage[M proto.Message](t *testing.T, m M) {
	t.Helper()
	proto.Size(m) // which fills the message's internal state
	c := mustCodec[M]()
	got := must(c.Decode(encode(m)))
	if copied := c.Clone(&got); !proto.Equal(got, m) || !proto.Equal(copied, m) {
		t.Errorf("got %v and %v, want %v", got, copied, m)
	}
}

func TestProtobufMessages(t *testing.T) {
	keepsMessage(t, timestamppb.New(noon()))
	keepsMessage(t, &emptypb.Empty{})
	keepsMessage(t, &structpb.Value{})
	keepsMessage(t, protodesc.ToFileDescriptorProto(structpb.File_google_protobuf_struct_proto))
	withOneofs := must(structpb.NewStruct(object{"a": []any{1.5, "s", nil, object{"b": true}}}))
	keepsMessage(t, withOneofs)
	isolates(t, withOneofs, func(v **structpb.Struct) {
		(*v).Fields["a"].GetListValue().Values[0].Kind.(*structpb.Value_NumberValue).NumberValue++
	})
}

func TestColumnTags(t *testing.T) {
	type item struct {
		Price int    `db:"unit_cost"`
		Name  string `gorm:"size:9;column:title"`
		Title string `db:"heading"`
		Extra int    `db:"-"`
	}
	want := item{Price: 5, Name: "n", Title: "h"}
	c := mustCodec[item]()
	for range 2 {
		equal(t, must(c.Decode(row(t, "unit_cost", 5, "title", "n", "heading", "h"))), want)
		equal(t, must(c.Decode(row(t, "price", 9, "unit_cost", 5, "title", "n", "heading", "h"))), want)
		equal(t, must(c.Decode(row(t, "unit_cost", 5, "price", 9, "title", "n", "heading", "h"))), want)
		equal(t, must(c.Decode(encode(want))), want)
	}
}
