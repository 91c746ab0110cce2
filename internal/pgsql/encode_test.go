package pgsql_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

func TestValuesAreExactWhateverTheSession(t *testing.T) {
	config := database(t, `create type mood as enum ('ok', 'a "b", c');
		create domain price as numeric(8, 2); create domain qty as int; create domain pair as qty[]`).Config()
	for name, value := range map[string]string{
		"TimeZone": "America/New_York", "DateStyle": "German", "IntervalStyle": "sql_standard",
		"extra_float_digits": "-5", "bytea_output": "escape", "client_encoding": "LATIN1",
	} {
		config.ConnConfig.RuntimeParams[name] = value
	}
	config.MaxConns = 1
	db, err := pgxpool.NewWithConfig(t.Context(), config)
	ok(t, err)
	defer db.Close()

	type list = []any
	for expression, want := range map[string]any{
		`null::int`: nil, `true`: true, `''`: "", `chr(233)`: "é", `''::bytea`: []byte{}, `'\x00ff'::bytea`: []byte{0, 255},
		`-9223372036854775808`: int64(math.MinInt64), `7::int2`: int64(7), `7::qty`: int64(7),
		`0.1::float4`: 0.1, `0.1::float8 + 0.2`: 0.30000000000000004, `'-Infinity'::float4`: math.Inf(-1),
		`1234567890123456789012345.50`: "1234567890123456789012345.50", `'NaN'::numeric`: "NaN", `1.5::price`: "1.50",
		`(-1234.5)::money`: "-1234.50", `0.05::money`: "0.05", `array[1234.5::money]`: list{"1234.50"},
		`'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid`: "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
		`date '2024-02-29'`:                            time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC),
		`date '0044-03-15 BC'`:                         time.Date(-43, 3, 15, 0, 0, 0, 0, time.UTC),
		`timestamp '12024-01-02 03:04:05.06'`:          time.Date(12024, 1, 2, 3, 4, 5, 60e6, time.UTC),
		`timestamptz '1800-01-02 03:04:05.000001+02'`:  time.Date(1800, 1, 2, 1, 4, 5, 1000, time.UTC),
		`timestamptz '2024-06-01 12:00'`:               time.Date(2024, 6, 1, 12, 0, 0, 0, time.UTC),
		`array[timestamptz '2024-06-01 12:00Z']`:       list{time.Date(2024, 6, 1, 12, 0, 0, 0, time.UTC)},
		`date '-infinity'`:                             "-infinity", `timestamptz 'infinity'`: "infinity",
		`time '15:04:05.25'`: "15:04:05.25", `interval '1y 2mon 3d 4h 5m 6.5s'`: "P1Y2M3DT4H5M6.5S", `interval '-1.5s'`: "PT-1.5S",
		`inet '10.0.0.1'`: "10.0.0.1", `cidr '10.0.0.0/8'`: "10.0.0.0/8", `'ok'::mood`: "ok",
		`daterange('2024-01-01', '2024-02-01')`: "[2024-01-01,2024-02-01)",
		`enum_range(null::mood)`:                list{"ok", `a "b", c`},
		`'{}'::int[]`:                           list{},
		`'[0:1][0:0]={{1},{NULL}}'::qty[]`:      list{list{int64(1)}, list{nil}},
		`array['{1,2}'::pair]`:                  list{list{int64(1), int64(2)}},
		`array['NULL', null, '', '\{']`:         list{"NULL", nil, "", `\{`},
		`array[box '1,1,0,0', box '2,2,0,0']`:   list{"(1,1),(0,0)", "(2,2),(0,0)"},
		`array['\x01'::bytea]`:                  list{[]byte{1}},
		`array['{"a": "\""}'::jsonb]`:           list{map[string]any{"a": `"`}},
		`'null'::jsonb`:                         nil, `' 12 '::json`: int64(12),
		`'[18446744073709551615, 18446744073709551616, 0.10, 1e2, 0.0, 0.12345678901234567890, 1e999, 1e-999]'::json`: list{
			uint64(math.MaxUint64), "18446744073709551616", 0.1, 100.0, 0.0, "0.12345678901234567890", "1e999", "1e-999",
		},
	} {
		got, err := postgres.Load[struct{}, map[string]any](db, "select "+expression+" as v")(t.Context(), []struct{}{{}})
		if row := got[struct{}{}]; err != nil || !reflect.DeepEqual(row, map[string]any{"v": want}) {
			t.Errorf("%s: got %#v, %v; want %#v", expression, row, err, want)
		}
	}
	if zone := scalar[string](t, db, "show timezone"); zone != "America/New_York" {
		t.Errorf("the loads left the session in the zone %s", zone)
	}
}

func TestRandomJSONAndArraysSurvive(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		alphabet := []rune("a \"\\,{}[]:'\n\té😀")
		runes := make([]rune, random.IntN(6))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(runes)
	}
	var document func(depth int) any
	document = func(depth int) any {
		items, fields := []any{}, map[string]any{}
		for range random.IntN(18) * min(depth, 1) {
			items = append(items, document(depth-1))
			fields[text()] = items[len(items)-1]
		}
		return []any{items, fields, text(), -random.Int64(), random.NormFloat64(), nil, random.IntN(2) == 0}[random.IntN(7)]
	}
	type row struct {
		Plain, Binary any
		Texts         []string
	}
	db := database(t, `create table docs (id int primary key, plain json, texts text[])`)
	want, ids := map[int]row{}, []int{}
	for id := range 200 {
		doc := document(2)
		want[id], ids = row{doc, doc, []string{text(), text(), text()}}, append(ids, id)
		encoded, err := json.MarshalIndent(doc, "", "\t")
		ok(t, err)
		exec(t, db, `insert into docs values ($1, $2::text::json, $3)`, id, string(encoded), want[id].Texts)
	}
	got, err := postgres.Load[int, row](db, `select plain, plain::jsonb as binary, texts from docs where id = key.id`)(t.Context(), ids)
	ok(t, err)
	for _, id := range ids {
		if !reflect.DeepEqual(got[id], want[id]) {
			t.Fatalf("got %#v, want %#v", got[id], want[id])
		}
	}
}

func TestLimitsFailOneID(t *testing.T) {
	db := database(t, "")
	for _, c := range []struct {
		query     string
		fits, not int
	}{
		{`select repeat('x', 1 << 20) as v from generate_series(1, key.id)`, 2, 17},
		{`select (repeat('[', key.id::int) || repeat(']', key.id::int))::jsonb as v`, codec.MaxDepth - 2, codec.MaxDepth - 1},
	} {
		got, err := postgres.LoadMany[int, map[string]any](db, c.query)(t.Context(), []int{c.not, c.fits})
		failed, _ := errors.AsType[dataset.KeyErrors[int]](err)
		if len(got) != 1 || got[c.fits] == nil || len(failed) != 1 || !errors.Is(failed[c.not], codec.ErrLimit) {
			t.Errorf("%s: got %d values and %v", c.query, len(got), err)
		}
	}
}

func TestRowsFillStructs(t *testing.T) {
	type sku struct {
		ID        int32
		UnitPrice float64
		Exact     string
		Weight    float32
		Note      *string
		Lead      time.Duration
		Origin    netip.Addr
		Code      uuid.UUID
	}
	db := database(t, "")
	load := postgres.Load[int, sku](db, `select key.id, 9.90 as unit_price, 9.90 as exact, 0.1::float4 as weight, null as note,
		interval '1 day -1.5s' as lead, inet '::1' as origin, 'ffffffff-ffff-ffff-ffff-ffffffffffff'::uuid as code`)
	got, err := load(t.Context(), []int{1, 1 << 40})
	if want := (sku{1, 9.9, "9.90", 0.1, nil, 24*time.Hour - 1500*time.Millisecond, netip.IPv6Loopback(), uuid.Max}); len(got) != 1 || got[1] != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if !errors.Is(err, dataset.ErrSchema) || !strings.Contains(err.Error(), fmt.Sprint(1<<40)) {
		t.Errorf("an id that int32 cannot hold gave %v", err)
	}
}
