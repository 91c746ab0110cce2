package codec_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/shopspring/decimal"
)

func TestFlat(t *testing.T) {
	equal(t, mustCodec[struct {
		sku
		A [2]sql.NullString
		U uuid.UUID
		N netip.Prefix
		P *int `json:"-"`
	}]().Flat(), true)
	equal(t, []bool{
		mustCodec[[]int]().Flat(), mustCodec[any]().Flat(), mustCodec[[1]*int]().Flat(), mustCodec[decimal.Decimal]().Flat(),
		mustCodec[embedding]().Flat(), mustCodec[blob]().Flat(), mustCodec[queue]().Flat(),
	}, make([]bool, 7))
}

func isolates[V any](t *testing.T, v V, change func(v *V)) {
	t.Helper()
	c, payload := mustCodec[V](), encode(v)
	original := must(c.Decode(payload))
	copied := c.Clone(&original)
	change(&copied)
	if encode(copied) == payload {
		t.Errorf("%T: the change did nothing", v)
	}
	equal(t, toJSON(encode(original)), toJSON(encode(v)))
	change(&original)
	equal(t, payload, encode(v))
}

func TestCloneIsPrivate(t *testing.T) {
	isolates(t, []byte{1}, func(v *[]byte) { (*v)[0]++ })
	isolates(t, json.RawMessage("1"), func(v *json.RawMessage) { (*v)[0]++ })
	isolates(t, [1][]*int{{new(1)}}, func(v *[1][]*int) { *v[0][0]++ })
	isolates(t, map[int][]int{1: {1}}, func(v *map[int][]int) { (*v)[1][0]++ })
	isolates(t, object{"a": []any{object{"b": []byte{1}}}}, func(v *object) { (*v)["a"].([]any)[0].(object)["b"].([]byte)[0]++ })
	isolates(t, tree{Next: &tree{Children: []tree{{}}}}, func(v *tree) { v.Next.Children[0].Name = "x" })
	isolates(t, embedding{Audit: &Audit{}}, func(v *embedding) { v.By = "x" })
	isolates(t, sql.Null[[]int]{V: []int{1}, Valid: true}, func(v *sql.Null[[]int]) { v.V[0]++ })
	isolates(t, *big.NewInt(5), func(v *big.Int) { v.Bits()[0]++ })
	isolates(t, pgtype.Numeric{Int: big.NewInt(5), Valid: true}, func(v *pgtype.Numeric) { v.Int.Bits()[0]++ })
	isolates(t, blob{[]byte{1}}, func(v *blob) { v.b[0]++ })
	isolates(t, settings{[]string{"a"}}, func(v *settings) { v.Tags[0] = "b" })
	isolates(t, newQueue("a"), func(v *queue) { v.items.Front().Value = "b" })
}

func TestClonedRowsKeepTheirListsApart(t *testing.T) {
	type row struct {
		Tags []string
		Grid [][]int
	}
	rows := []row{{[]string{"a"}, [][]int{{1}, {}, {2, 3}}}, {}, {[]string{}, [][]int{}}, {[]string{"b", "c"}, [][]int{nil, {4}}}}
	c := mustCodec[[]row]()
	copied := c.Clone(&rows)
	equal(t, copied, rows)

	for _, r := range copied {
		_ = append(r.Tags, "x")
		_ = append(r.Grid, nil)
		for _, line := range r.Grid {
			_ = append(line, 0)
		}
	}
	equal(t, copied, rows)
	isolates(t, rows, func(v *[]row) { (*v)[3].Tags[1] = "x" })
	isolates(t, rows, func(v *[]row) { (*v)[3].Grid[1][0]++ })
}

// attributes is a JSON column whose Scan makes every number a float64.
type attributes map[string]any

func (a attributes) Value() (driver.Value, error) { return json.Marshal(a) }

func (a *attributes) Scan(src any) error { return json.Unmarshal(src.([]byte), a) }

func TestCloneByMethodsEqualsTheOriginal(t *testing.T) {
	c := mustCodec[attributes]()
	v := must(c.Decode(pack(t, object{"n": 1})))
	equal(t, c.Clone(&v), v)
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func sizes[V any](t *testing.T, payload string) {
	t.Helper()
	c := mustCodec[V]()
	first := must(c.Decode(payload))
	estimate := c.Size(&first, len(payload))
	kept := make([]*V, 1+2<<20/estimate)
	before := liveHeap()
	for i := range kept {
		kept[i] = new(must(c.Decode(strings.Clone(payload))))
	}
	truth := float64(liveHeap()-before) / float64(len(kept))
	runtime.KeepAlive(kept)
	runtime.KeepAlive(payload)
	runtime.KeepAlive(first)
	if ratio := float64(estimate) / truth; ratio < 0.8 || ratio > 1.25 {
		t.Errorf("%T of %d bytes: estimated %d, measured %.0f", first, len(payload), estimate, truth)
	}
}

func TestSizeIsNearTheHeap(t *testing.T) {
	sizes[sku](t, skuPayload(t))
	sizes[object](t, skuPayload(t))
	sizes[[]score](t, scoresPayload(t))
	sizes[[]*score](t, scoresPayload(t))
	sizes[[]object](t, scoresPayload(t))
	sizes[[]struct{ Rank int }](t, scoresPayload(t))
	sizes[[]byte](t, pack(t, make([]byte, 5000)))
	sizes[[]decimal.Decimal](t, pack(t, strings.Fields(strings.Repeat("1234.56 ", 50))))
	for _, n := range []int{3, 9, 100, 900, 5000} {
		numbers, lists := map[int]int{}, map[string][]int{}
		for i := range n {
			numbers[i], lists[fmt.Sprint("key", i)] = i, []int{1, 2, 3}
		}
		sizes[map[int]int](t, pack(t, numbers))
		sizes[map[string][]int](t, pack(t, lists))
	}
}

type sku struct {
	ID          int64
	Name        string
	Description string
	Category    string
	UnitPrice   float64
	Currency    string
	InStock     int32
	Active      bool
	VendorID    int64
	UpdatedAt   time.Time
}

type score struct {
	Rank       int
	PlayerName string
	Score      int64
}

func skuPayload(tb testing.TB) string {
	tb.Helper()
	return row(tb, "id", 1001, "name", "Stainless kettle, 1.7 l", "description", strings.Repeat("Boils fast. ", 7), "category", "kitchen",
		"unit_price", 24.5, "currency", "EUR", "in_stock", 312, "active", true, "vendor_id", 70001, "updated_at", noon())
}

func scoresPayload(tb testing.TB) string {
	tb.Helper()
	payload := "\xdc\x00\x64"
	for i := range 100 {
		payload += row(tb, "rank", i+1, "player_name", fmt.Sprint("player-", 1000+i), "score", 60000-i)
	}
	return payload
}
