package pgsql_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/shopspring/decimal"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

// viaLoad reads a query's rows as postgres.LoadMany returns them, and as they come back from the cache.
func viaLoad[Row any](t *testing.T, db *pgxpool.Pool, query string) (loaded, cached []Row, err error) {
	t.Helper()
	got, err := postgres.LoadMany[struct{}, Row](db, query)(t.Context(), []struct{}{{}})
	if err != nil {
		return nil, nil, err
	}
	c, err := codec.New[[]Row]()
	ok(t, err)
	payload, err := c.Encode(got[struct{}{}])
	if err == nil {
		cached, err = c.Decode(string(payload))
	}
	return got[struct{}{}], c.Clone(&cached), err
}

// payloadOf returns what a refresher stores for a query in its YAML file.
func payloadOf(t *testing.T, db *pgxpool.Pool, query string) string {
	t.Helper()
	payloads, err := bind(db, pgsql.SQL{Rows: dataset.Many, Query: query}).Load(t.Context(), []string{""})
	ok(t, err)
	return string(payloads[""])
}

// viaPayload reads a query's rows as a reader with no loader does.
func viaPayload[Row any](t *testing.T, db *pgxpool.Pool, query string) ([]Row, error) {
	t.Helper()
	c, err := codec.New[[]Row]()
	ok(t, err)
	return c.Decode(payloadOf(t, db, query))
}

func viaPgx[Row any](t *testing.T, db *pgxpool.Pool, query string, scan pgx.RowToFunc[Row]) ([]Row, error) {
	rows, _ := db.Query(t.Context(), query)
	return pgx.CollectRows(rows, scan)
}

// same compares values that may hold one number or one instant in different ways.
func same(a, b any) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	x, errX := json.Marshal(a)
	y, errY := json.Marshal(b)
	inUTC := func(text []byte) string {
		return regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+[+-]\d\d:\d\d`).ReplaceAllStringFunc(string(text), func(s string) string {
			at, _ := time.Parse(time.RFC3339, s)
			return at.UTC().Format(time.RFC3339Nano)
		})
	}
	return errX == nil && errY == nil && inUTC(x) == inUTC(y)
}

// scansAsPgx checks that each expression fills a T as it does in pgx, by itself and as a field.
func scansAsPgx[T any](t *testing.T, db *pgxpool.Pool, expressions ...string) {
	t.Helper()
	for _, expression := range expressions {
		query := "select " + expression + " as v"
		want, refusal := viaPgx(t, db, query, pgx.RowTo[T])
		loaded, cached, err := viaLoad[struct{ V T }](t, db, query)
		if refusal != nil || err != nil {
			if refusal == nil || !errors.Is(err, dataset.ErrSchema) || !strings.Contains(err.Error(), "field V") {
				t.Errorf("%s into %T: got error %v, and pgx %v", expression, want, err, refusal)
			}
		} else if !same(loaded[0].V, want[0]) || !same(cached[0].V, want[0]) {
			t.Errorf("%s: loaded %#v and cached %#v, want %#v", expression, loaded[0].V, cached[0].V, want[0])
		}
	}
}

// seen records what its Scan method was given.
type seen string

func (s *seen) Scan(src any) error {
	*s = seen(fmt.Sprintf("%T %v", src, src))
	return nil
}

// shouted records the JSON that it was given.
type shouted struct{ Text string }

func (s *shouted) UnmarshalJSON(text []byte) error {
	s.Text = strings.ToUpper(string(text))
	return nil
}

func TestColumnsScanAsInPgx(t *testing.T) {
	db := database(t, "create type mood as enum ('ok')")
	const id, at = `'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid`, `timestamptz '2024-06-01 12:00:00.5+02'`
	const span = `interval '1y 2mon -3d 4h 5m 6.5s'`
	scansAsPgx[string](t, db, "7", "true", "0.1::float4", at, `date '2024-06-01'`, `'\x41'::bytea`, `'"a"'::jsonb`, `'{"a" :1}'::json`, "array[1]", id, "null::text")
	scansAsPgx[[]byte](t, db, id, "'a'", "7", "1.50", at, `'{"a" :1.50}'::json`, `'null'::jsonb`, "null::jsonb", "null::uuid")
	scansAsPgx[int32](t, db, "'12'::text", "2.0::float8", "2.5::float8", "true", "1::bigint << 40", `'7'::jsonb`)
	scansAsPgx[float64](t, db, "7", "'1.5'::text", "1.5", `'1.5'::jsonb`)
	scansAsPgx[bool](t, db, "1", "'true'::text", `'true'::jsonb`)
	scansAsPgx[time.Time](t, db, at, `time '01:02:03'`, "7")
	scansAsPgx[seen](t, db, "7", "0.1::float4", "1.50", "true", id, span, `'\x41'::bytea`, `'{"a": 1}'::jsonb`, "'ok'::mood", "inet '::1'")
	scansAsPgx[json.RawMessage](t, db, `'{"b":1,  "a":0.1234567890123456789}'::json`, `'null'::jsonb`, "null::jsonb")
	scansAsPgx[[]json.RawMessage](t, db, `array['1.50'::jsonb, '{}']`)
	scansAsPgx[*shouted](t, db, `'["a"]'::jsonb`, "null::jsonb")
	scansAsPgx[sql.NullString](t, db, "7", "'a'", `'{"a": 1}'::jsonb`, `'null'::jsonb`, "null::int")
	scansAsPgx[sql.NullTime](t, db, at, "null::date")
	scansAsPgx[sql.Null[int64]](t, db, "7", "null::int")
	scansAsPgx[decimal.Decimal](t, db, "1.25", "7", "'NaN'::numeric")
	scansAsPgx[[]uuid.UUID](t, db, "array["+id+"]")
	scansAsPgx[netip.Prefix](t, db, "inet '10.0.0.1'", "cidr '10.0.0.0/8'")
	scansAsPgx[net.HardwareAddr](t, db, "macaddr '08:00:2b:01:02:03'")
	scansAsPgx[pgtype.Text](t, db, "'a'", "''", "7", "null::text")
	scansAsPgx[pgtype.Bool](t, db, "false", "null::bool")
	scansAsPgx[pgtype.Int2](t, db, "-7", "70000", "null::int")
	scansAsPgx[pgtype.Float4](t, db, "0.1::float4")
	scansAsPgx[pgtype.Float8](t, db, "0.1::float4", "0.1::float8")
	scansAsPgx[pgtype.Numeric](t, db, "1.50", "12000::numeric", "'NaN'::numeric", "null::numeric")
	scansAsPgx[pgtype.UUID](t, db, id, "null::uuid")
	scansAsPgx[pgtype.Date](t, db, "date '2024-02-29'", "date 'infinity'")
	scansAsPgx[pgtype.Time](t, db, "time '24:00'", "time '01:02:03.000004'")
	scansAsPgx[pgtype.Timestamp](t, db, "timestamp '2024-02-29 01:02'")
	scansAsPgx[pgtype.Timestamptz](t, db, at, "timestamptz '-infinity'", "null::timestamptz")
	scansAsPgx[pgtype.Interval](t, db, span, "interval '-1.5s'")
	scansAsPgx[pgtype.Point](t, db, "point(0.1, 2)")
	scansAsPgx[pgtype.Bits](t, db, "b'101'")
	scansAsPgx[pgtype.Range[pgtype.Int4]](t, db, "int4range(1, null)", "'empty'::int4range", "null::int4range")
	scansAsPgx[pgtype.Range[pgtype.Timestamptz]](t, db, "tstzrange("+at+", null)")
	scansAsPgx[pgtype.Array[pgtype.Text]](t, db, `'[0:1][1:1]={{a},{NULL}}'::text[]`)
	scansAsPgx[pgtype.FlatArray[int32]](t, db, `'{{1},{2}}'::int[]`)
}

// jsonAsPgx checks that jsonb fills a T as it does in pgx, with a loader and without.
func jsonAsPgx[T any](t *testing.T, db *pgxpool.Pool, expressions ...string) {
	t.Helper()
	scansAsPgx[T](t, db, expressions...)
	for _, expression := range expressions {
		query := "select " + expression + " as v from generate_series(1, 2)"
		want, err := viaPgx(t, db, query, pgx.RowToStructByName[struct{ V T }])
		ok(t, err)
		if got, err := viaPayload[struct{ V T }](t, db, query); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", expression, got, err, want)
		}
	}
}

func TestJSONFillsTypesAsInPgx(t *testing.T) {
	db := database(t, "")
	documents := []string{
		`'{"c": 0.1234567890123456789, "p": [19.90, 1e30, "\u0001é\n"]}'::jsonb`, `'{"b":[1.0,-0,"\/"],"a":{}}'::json`, `'"aGk="'::jsonb`, `'null'::jsonb`,
	}
	jsonAsPgx[json.RawMessage](t, db, append(documents, "null::jsonb")...)
	jsonAsPgx[[]byte](t, db, append(documents, "null::jsonb")...)
	jsonAsPgx[string](t, db, documents...)
	jsonAsPgx[sql.NullString](t, db, append(documents, "null::jsonb")...)
	jsonAsPgx[seen](t, db, documents...)
	jsonAsPgx[shouted](t, db, documents...)
	jsonAsPgx[[][]byte](t, db, `array['"aGk="'::jsonb, null, 'null', '[1.50]']`)
	jsonAsPgx[map[string]json.Number](t, db, `'{"a": 1.50, "b": 12345678901234567890123}'::jsonb`)
	jsonAsPgx[struct {
		Sig   []byte
		Raw   json.RawMessage
		Loud  []shouted
		Price decimal.Decimal
		At    time.Time
		Name  string
	}](t, db, `'{"Sig": "aGk=", "Raw": {"n": 1.10}, "Loud": ["a", {"b": 2.0}], "Price": 19.91, "At": "2024-03-01T00:00:00+09:00", "Name": "n"}'::jsonb`)

	printed, err := codec.AppendJSON(nil, payloadOf(t, db, `select 1 as a, '{"c": 0.1234567890123456789}'::jsonb as v, 2 as z`))
	if want := `[{"a":1,"v":{"c":0.1234567890123456789},"z":2}]`; err != nil || string(printed) != want {
		t.Errorf("printed %s, %v; want %s", printed, err, want)
	}
}

func TestRandomJSONKeepsItsText(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	scalars := []string{
		"0", "-7", "1.50", "0.1", "1e2", "1e-7", "18446744073709551616", "0.12345678901234567890", "null", "true",
		`""`, `"1.50"`, `"a\"\\\t\b"`, `"\u2028<\u007f"`, `"\u0002😀"`,
	}
	var document func(depth int) string
	document = func(depth int) string {
		kind := random.IntN(1 + 2*min(depth, 1))
		if kind == 0 {
			return scalars[random.IntN(len(scalars))]
		}
		items := make([]string, random.IntN(20))
		for i := range items {
			if items[i] = document(depth - 1); kind == 2 {
				items[i] = fmt.Sprintf(`"\u000%d%d":%s`, 1+i%9, i, items[i])
			}
		}
		return []string{1: "[", 2: "{"}[kind] + strings.Join(items, ",") + []string{1: "]", 2: "}"}[kind]
	}
	db := database(t, "create table docs (id serial, doc json)")
	for range 200 {
		exec(t, db, "insert into docs (doc) values ($1::text::json)", document(3))
	}
	type row struct {
		Plain, Binary json.RawMessage
		ID            int
	}
	const query = "select doc as plain, doc::jsonb as binary, id from docs order by id"
	want, err := viaPgx(t, db, query, pgx.RowToStructByName[row])
	ok(t, err)
	got, err := viaPayload[row](t, db, query)
	ok(t, err)
	for i := range want {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("got %s and %s, want %s and %s", got[i].Plain, got[i].Binary, want[i].Plain, want[i].Binary)
		}
	}
}

// readsBothWays checks a query's rows with a loader and without.
func readsBothWays[Row any](t *testing.T, db *pgxpool.Pool, query string, want ...Row) {
	t.Helper()
	if _, got, err := viaLoad[Row](t, db, query); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s: with a loader, got %+v, %v; want %+v", query, got, err, want)
	}
	if got, err := viaPayload[Row](t, db, query); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s: without a loader, got %+v, %v; want %+v", query, got, err, want)
	}
}

func TestOneColumnFillsAScalar(t *testing.T) {
	db := database(t, "")
	readsBothWays[int64](t, db, "select generate_series(1, 3)", 1, 2, 3)
	readsBothWays(t, db, "values ('a'), (null)", new("a"), nil)
	readsBothWays(t, db, "values ('a'), (null)", pgtype.Text{String: "a", Valid: true}, pgtype.Text{})
	readsBothWays(t, db, "select array[1, 2]", []int{1, 2})
	readsBothWays(t, db, `select '{"a": 1.50}'::jsonb`, []byte(`{"a": 1.50}`))
	if _, _, err := viaLoad[int64](t, db, "select 1 as a, 2 as b"); !errors.Is(err, dataset.ErrSchema) {
		t.Errorf("two columns into an integer gave %v", err)
	}
}

// textArray reads an array's text, as the array types for database/sql do.
type textArray []string

func (a textArray) Value() (driver.Value, error) { return "{" + strings.Join(a, ",") + "}", nil }

func (a *textArray) Scan(src any) error {
	*a = strings.Split(strings.Trim(fmt.Sprintf("%s", src), "{}"), ",")
	return nil
}

// mood is an enum as sqlc writes it.
type mood string

func (m *mood) Scan(src any) error {
	*m = mood(fmt.Sprintf("%s", src))
	return nil
}

// deletedAt is a soft deletion as GORM declares it.
type deletedAt sql.NullTime

func (d deletedAt) Value() (driver.Value, error) { return sql.NullTime(d).Value() }

func (d *deletedAt) Scan(src any) error { return (*sql.NullTime)(d).Scan(src) }

func TestStructsOfOtherLibraries(t *testing.T) {
	db := database(t, `create type mood as enum ('ok', 'sad');
		create table t (id bigint, unit_cost int, note text, tags text[], mood mood, moods mood[], doc jsonb, created_at timestamptz, deleted_at timestamptz);
		insert into t values (1, 5, null, '{a,b}', 'ok', '{sad}', '{"a": 1.50}', '2024-06-01Z', null)`)
	const query = "select * from t"
	created := time.Date(2024, 6, 1, 0, 0, 0, 0, time.UTC)

	type sqlcRow struct {
		ID        int64              `json:"id"`
		UnitCost  pgtype.Int4        `json:"unit_cost"`
		Note      pgtype.Text        `json:"note"`
		Mood      mood               `json:"mood"`
		Moods     []mood             `json:"moods"`
		Doc       []byte             `json:"doc"`
		CreatedAt pgtype.Timestamptz `json:"created_at"`
	}
	readsBothWays(t, db, query, sqlcRow{
		1, pgtype.Int4{Int32: 5, Valid: true}, pgtype.Text{}, "ok", []mood{"sad"}, []byte(`{"a": 1.50}`), pgtype.Timestamptz{Time: created, Valid: true},
	})

	type sqlxRow struct {
		Key     int64          `db:"id"`
		Price   sql.NullInt64  `db:"unit_cost" json:"price"`
		Comment sql.NullString `db:"note"`
		Labels  textArray      `db:"tags"`
		Total   int            `db:"-"`
	}
	readsBothWays(t, db, query, sqlxRow{Key: 1, Price: sql.NullInt64{Int64: 5, Valid: true}, Labels: textArray{"a", "b"}})

	type Model struct {
		ID        uint `gorm:"primarykey"`
		CreatedAt time.Time
		DeletedAt deletedAt `gorm:"index"`
	}
	type gormRow struct {
		Model
		Price  int       `gorm:"not null;column:unit_cost"`
		Doc    string    `gorm:"type:jsonb"`
		Total  int       `gorm:"-"`
		Others []gormRow `gorm:"foreignKey:ID" msgpack:"-"`
	}
	readsBothWays(t, db, query, gormRow{Model: Model{ID: 1, CreatedAt: created}, Price: 5, Doc: `{"a": 1.50}`})
}

func TestScannedColumnsFollowTheSchema(t *testing.T) {
	db := open(t, servers.Database(t), 1)
	exec(t, db, "create table t (id int, n int); insert into t values (1, 7)")
	load := postgres.Load[int, struct{ N pgtype.Int8 }](db, "select * from t where id = key.id")
	for _, change := range []string{"", "", "alter table t add note text", "alter table t alter n type bigint", "alter table t drop note"} {
		exec(t, db, change)
		if got, err := load(t.Context(), []int{1}); err != nil || got[1].N.Int64 != 7 {
			t.Errorf("after %q: got %v, %v", change, got, err)
		}
	}
}

func TestAColumnIsNotDroppedForAFieldThatIsNotStored(t *testing.T) {
	type row struct {
		ID    int
		Token string `json:"-"`
	}
	db := database(t, "")
	for _, query := range []string{"select 1 as id, 'a' as token", `select 1 as id, '{"a": 1}'::jsonb as token`} {
		_, _, err := viaLoad[row](t, db, query)
		says(t, err, "field Token: it is not zero")
		_, err = viaPayload[row](t, db, query)
		says(t, err, "field [0].Token: it is not zero")
	}
}
