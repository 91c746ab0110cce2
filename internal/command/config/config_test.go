package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/command/config"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	servers = "redis: redis://127.0.0.1:1\npostgres: postgres://127.0.0.1:1/db\n"
	// sku ends on line 6, inside its dataset.
	sku = servers + "datasets:\n  sku:\n    key: {id: int}\n    query: select 1\n"

	everything = servers + `queue: redis://127.0.0.1:1/2
prefix: "shop:"
listen: :9000
guard: {max_concurrent: 8, max_rate: 100, max_eager: 0.2}
x-slow: &slow {ttl: 1h, retain: 7d}
x-slower: &slower {ttl: 2h, timeout: 1m}
datasets:
  sku:
    hot: {ids: [007, "1001"], copies: 4}
    key: {id: int}
    query: |
      select '${NOT_EXPANDED}' from skus
      where id = key.id
    keys: select id from skus
    ttl: 30s
    max_stale: 1.5d
    retain: 2d12h
    null_ttl: 500ms
    timeout: 3s
    min_interval: 1s
    max_lag: 4s
    batch: 50
    max_concurrent: 2
    schedule: "@every 1m"
    watch: [{table: skus, key: id}]
    bloom: {schedule: "@daily", false_positive_rate: 0.03, writes_announced: yes}
  feed:
    retain: 8d
    <<: [*slow, *slower]
    key: {region: text, lang: text}
    rows: many
    query: select 2
    keys: select 3
    watch: {table: posts, key: [region, lang]}
    bloom: true
    hot: {ids: [eu/de, [a/b, no]]}
  top: {query: select 4, bloom: false}
`
)

func load(t testing.TB, text string) (*config.File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "everwarm.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Load(path)
}

func mustLoad(t *testing.T, text string) *config.File {
	t.Helper()
	f, err := load(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestEverySetting(t *testing.T) {
	want := []config.Dataset{
		{Line: 10, Settings: spec.Dataset{
			Def: spec.Def{
				Query: "select '${NOT_EXPANDED}' from skus\nwhere id = key.id", KeysQuery: "select id from skus",
				Name: "sku",
				TTL:  30 * time.Second, MaxStale: 36 * time.Hour, Retain: 60 * time.Hour, NullTTL: 500 * time.Millisecond,
				Timeout: 3 * time.Second, MinInterval: time.Second, MaxLag: 4 * time.Second, Batch: 50, MaxConcurrent: 2, Schedule: "@every 1m",
				Watch: []dataset.Watch{{Table: "skus", Key: []string{"id"}}},
				Bloom: &dataset.Bloom{Schedule: "@daily", FalsePositiveRate: 0.03, WritesAnnounced: true},
				Hot:   dataset.Hot[string]{IDs: []string{"7", "1001"}, Copies: 4},
			},
			Key: cachekey.Shape{{Name: "id", Type: cachekey.Int}},
		}},
		{Line: 29, Settings: spec.Dataset{
			Def: spec.Def{
				Query: "select 2", KeysQuery: "select 3",
				Name: "feed", Rows: dataset.Many,
				TTL: time.Hour, Retain: 8 * 24 * time.Hour, Timeout: time.Minute,
				Watch: []dataset.Watch{{Table: "posts", Key: []string{"region", "lang"}}},
				Bloom: &dataset.Bloom{}, Hot: dataset.Hot[string]{IDs: []string{"eu/de", "a%2Fb/no"}},
			},
			Key: cachekey.Shape{{Name: "region", Type: cachekey.Text}, {Name: "lang", Type: cachekey.Text}},
		}},
		{Line: 39, Settings: spec.Dataset{Def: spec.Def{Query: "select 4", Name: "top"}}},
	}
	crlf := strings.ReplaceAll(everything, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, text := range map[string]string{"plain": everything, "BOM and CRLF": "\ufeff" + crlf, "UTF-16": utf16, "closed": everything + "---\n"} {
		f := mustLoad(t, text)
		if !reflect.DeepEqual(f.Datasets, want) {
			t.Errorf("%s: got\n%+v, want\n%+v", name, f.Datasets, want)
		}
		got := fmt.Sprintln(f.Redis, f.Queue, f.Prefix, f.Deployment, f.Listen, f.Guard)
		if got != "redis://127.0.0.1:1 redis://127.0.0.1:1/2 shop: shop: :9000 {8 100 0.2}\n" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestARankingsOrderIsATextOrAList(t *testing.T) {
	for _, order := range []string{`"price desc, id"`, "[price desc, id]"} {
		got := mustLoad(t, sku+"    ranking: {member: id, order: "+order+"}").Datasets[0].Settings.Ranking
		if got.Member != "id" || got.Order != "price desc, id" {
			t.Errorf("%s: got %+v", order, got)
		}
	}
}

func TestRedisAloneIsEnough(t *testing.T) {
	f := mustLoad(t, "redis: redis://127.0.0.1:1\ndatasets:\n")
	if _, err := f.PostgresURL(); f.Listen != "127.0.0.1:9464" || len(f.Datasets) != 0 || err == nil {
		t.Errorf("got %+v, %v", f, err)
	}
	if f := mustLoad(t, servers+"listen: off\nprefix: a\ndeployment: b"); f.Listen != "" || f.Deployment != "b" {
		t.Errorf("got %+v", f)
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("TEST_HOST", "127.0.0.1")
	t.Setenv("TEST_EMPTY", "")
	t.Setenv("TEST_DATABASE", "password='a: #${TEST_HOST}'\n")
	f := mustLoad(t, "redis: redis://:pa$$@${TEST_HOST}:${TEST_UNSET:-1}\nqueue: ${TEST_UNSET:-}\nprefix: ${TEST_EMPTY:-p}\npostgres: ${TEST_DATABASE}")
	url, err := f.PostgresURL()
	if f.Redis != "redis://:pa$$@127.0.0.1:1" || f.Queue != "" || f.Prefix != "p" || url != "password='a: #${TEST_HOST}'" || err != nil {
		t.Errorf("got %+v, %v", f, err)
	}
	for name, want := range map[string]string{"TEST_UNSET": "the environment variable TEST_UNSET is not set", "TEST_EMPTY": "needs a URL"} {
		f := mustLoad(t, strings.Replace(sku, "postgres://127.0.0.1:1/db", "${"+name+"}", 1))
		if _, err := f.PostgresURL(); err == nil || !strings.Contains(err.Error(), "everwarm.yaml:2: postgres: "+want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestRefused(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"# nothing\n", ":1: the file has no settings"},
		{"- a\n", ":1: expected settings"},
		{"prefix: a\n", ":1: redis: needs a URL"},
		{"redis: ${TEST_UNSET}", ":1: redis: the environment variable TEST_UNSET is not set"},
		{"redis: $URL", ":1: redis: write the variable as ${URL}"},
		{"postgres: ${A:-${B}}", ":1: postgres: write a variable as"},
		{"\nredis: redis://u:hunter2", ":2: redis: the URL is malformed"},
		{"{redis:redis://u:hunter2@h}", `:1: put a space after "redis:"`},
		{"redis: redis://127.0.0.1:1\ndatasets: {a: {query: q}}", ":1: postgres: needs a URL"},
		{servers + "redis: x", ":3: redis is set twice; the first is on line 1"},
		{servers + "dataset: {}", `:3: unknown setting "dataset"; did you mean datasets?`},
		{servers + "prefix: a b", `:3: prefix: "a b" is not`},
		{servers + "listen: 9464", ":3: listen: write a host and a port"},
		{servers + "guard: {max_rate: 0}", `:3: guard.max_rate: "0" is not a whole number`},
		{servers + "guard: {max_eager: 0}", `:3: guard.max_eager: "0" is not a fraction above zero`},
		{servers + "guard: {max_eager: 5%}", "such as 0.01 for 1%"},
		{servers + "guard: {max_eager: NaN}", ":3: guard.max_eager: NaN is not between"},
		{servers + "guard: {max_eager: -0.1}", ":3: guard.max_eager: -0.1 is not between"},
		{servers + "guard:\n  max_eager: 3\n  max_concurrent: 2", ":4: guard.max_eager: 3 is not between 0 and the 2 queries"},
		{servers + "---\nprefix: a", ":3: a second YAML document"},
		{servers + "guard: &g {<<: *g}", ":3: guard: the anchor is merged into itself"},
		{servers + "guard: *nowhere", ":3: invalid YAML at or after this line: unknown anchor"},
		{servers + "# gr\xfcn", ":3: this is not UTF-8"},
		{servers + "prefix:\u00a0a\nlisten: off", ":3: this line has a no-break space"},
		{servers + "datasets:\n\tsku: {}", ":4: this line is indented with a tab"},
		{servers + "datasets:\n  asynq: {query: q}", `:4: datasets.asynq: name: "asynq" is reserved`},
		{servers + "datasets:\n  a:\n", ":4: datasets.a: needs a query"},
		{servers + "datasets:\n  a: {query: q, keys: q}", ":4: datasets.a.keys: has no effect without key"},
		{servers + "datasets:\n  a:\n    query: q\n    key: id", ":6: datasets.a.key: give each part's name and type"},
		{servers + "datasets:\n  a:\n    query: q\n    key: {id: bigint}", ":6: datasets.a.key: part \"id\" has the type"},
		{sku + "\tttl: 1s", ":7: this line is indented with a tab"},
		{sku + "  sku: {}", ":7: datasets: sku is set twice"},
		{sku + "    maxStale: 1s", `:7: datasets.sku: unknown setting "maxStale"; did you mean max_stale?`},
		{sku + "    expiry: 1s", "the settings here are batch, bloom,"},
		{sku + "    ttl: 30", ":7: datasets.sku.ttl: 30 needs a unit, as in 30s"},
		{sku + "    ttl: 0s", ":7: datasets.sku.ttl: cannot be zero"},
		{sku + "    ttl:", ":7: datasets.sku.ttl: has no value"},
		{sku + "    ttl: [1s]", ":7: datasets.sku.ttl: expected a single value"},
		{sku + "    ttl: 999999999d", "is not a duration"},
		{sku + "    null_ttl: -1s", ":7: datasets.sku.null_ttl: -1s is not between"},
		{sku + "    max_stale: 2h\n    retain: 1h", ":8: datasets.sku.retain: 1h0m0s is shorter"},
		{sku + "    max_lag: 2s", ":7: datasets.sku.max_lag: has no effect without watch"},
		{sku + "    max_lag: 0s\n    watch: true", ":7: datasets.sku.max_lag: cannot be zero"},
		{sku + "    max_lag: -1s\n    watch: true", ":7: datasets.sku.max_lag: -1s is not between"},
		{sku + "    max_lag: 1s\n    watch: true\n    min_interval: 2s", ":7: datasets.sku.max_lag: 1s is shorter than the min_interval of 2s"},
		{sku + "    batch: 501", ":7: datasets.sku.batch: 501 is not between"},
		{sku + "    batch: 1.5", "is not a whole number"},
		{sku + "    rows: all", ":7: datasets.sku.rows:"},
		{sku + "    keys: !include keys.sql", "for a tag"},
		{sku + "    schedule: @hourly", ":7: put a schedule in quotes"},
		{sku + "    schedule: */5 * * * *", ":7: put a schedule in quotes"},
		{sku + "    schedule: '@hourly'", ":7: datasets.sku.schedule: needs keys"},
		{sku + "    watch: [skus]", ":7: datasets.sku.watch: write each entry as"},
		{sku + "    watch: [{table: skus}]", ":7: datasets.sku.watch: table skus names 0 key columns"},
		{sku + "    keys: q\n    bloom: {}", ":8: datasets.sku.bloom: would hide new rows"},
		{sku + "    bloom: maybe", "is not true or false"},
		{sku + "    bloom: {false_positive_rate: 1%}", "such as 0.01 for 1%"},
		{sku + "    keys: q\n    bloom:\n      writes_announced: true\n      false_positive_rate: 3", ":10: datasets.sku.bloom.false_positive_rate: 3 is not between"},
		{sku + "    hot:\n      ids:\n        - 1\n        - abc", ":10: datasets.sku.hot.ids: bad key"},
		{sku + "    hot:\n      copies: 2", ":8: datasets.sku.hot.copies: has no effect"},
		{sku + "    ranking: true", ":7: datasets.sku.ranking: write it as {member: player"},
		{sku + "    ranking: {member: id}", ":7: datasets.sku.ranking: needs a member and an order"},
		{sku + "    ranking: {member: id, order: price desc, name}", `:7: datasets.sku.ranking: put an order of several columns in quotes`},
		{sku + "    ranking: {member: id, oder: price}", `:7: datasets.sku.ranking: unknown setting "oder"; did you mean order?`},
		{sku + "    ranking:\n      member: s.id\n      order: price", `:8: datasets.sku.ranking.member: "s.id" is not the name`},
		{sku + "    ranking:\n      member: id\n      order: sum(price)", `:9: datasets.sku.ranking.order: "sum(price)" is not a list`},
		{sku + "    ranking:\n      member: id\n      order: price nulls first", "NULLs always come last"},
		{sku + "    ranking:\n      member: id\n      order: [a, b, c, d, e]", ":9: datasets.sku.ranking.order: it has 5 columns, and the limit is 4"},
		{sku + "    ranking: {member: id, order: price}\n    rows: many", ":8: datasets.sku.rows: has no effect on a ranking"},
		{sku + strings.Repeat("#", 1<<20), "everwarm.yaml: the file is larger than the limit of 1 MB"},
	} {
		if _, err := load(t, c.text); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.300q:\ngot  %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestNestedMergesAreReadOnce(t *testing.T) {
	text := servers + "x-0: &a0 {max_rate: 5}\n"
	for i := range 100 {
		text += fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	if f := mustLoad(t, text+"guard: *a100"); f.Guard.MaxRate != 5 {
		t.Errorf("got %+v", f.Guard)
	}
}

func TestMergesKeepTheOrderOfKeyPartsAndDatasets(t *testing.T) {
	f := mustLoad(t, servers+`x-parts: &parts {b: int, a: int}
x-sets: &sets {2024: {query: inherited}, null: {query: q, key: {<<: *parts, c: int, b: text}}}
datasets:
  z: {query: q, key: {c: int, <<: *parts}}
  <<: *sets
  2024: {query: own}
`)
	var got []string
	for _, d := range f.Datasets {
		got = append(got, fmt.Sprint(d.Settings.Name, " ", d.Line, " ", d.Settings.Query, " ", []cachekey.Part(d.Settings.Key)))
	}
	want := []string{"z 6 q [{c int} {b int} {a int}]", "null 4 q [{a int} {c int} {b text}]", "2024 8 own []"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnAnchorCanHoldAllOfTheDatasetsUpToTheLimit(t *testing.T) {
	text := servers + "x-sets: &sets\n"
	for i := range 1000 {
		text += fmt.Sprintf("  d%d: {query: q}\n", i)
	}
	if f := mustLoad(t, text+"datasets: {<<: *sets}"); len(f.Datasets) != 1000 {
		t.Errorf("got %d datasets", len(f.Datasets))
	}
	if _, err := load(t, text+"datasets: {<<: *sets, more: {query: q}}"); err == nil || !strings.Contains(err.Error(), ":1004: datasets: has 1001 entries") {
		t.Errorf("got %v", err)
	}
}

func TestTheManualsExampleLoads(t *testing.T) {
	page, err := os.ReadFile("../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(page), "```yaml")
	example, _, _ = strings.Cut(example, "```")
	t.Setenv("REDIS_URL", "redis://127.0.0.1:1")
	if f := mustLoad(t, example); len(f.Datasets) != 3 {
		t.Errorf("got %+v", f.Datasets)
	}
}

func TestTypesAndRowsMayBeInAnyCase(t *testing.T) {
	path := filepath.Join(t.TempDir(), "everwarm.yaml")
	if err := os.WriteFile(path, []byte(strings.Replace(sku, "int", "UUID", 1)+"    rows: Many\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if f, err := config.Load(path); err != nil || f.Datasets[0].Settings.Key[0].Type != cachekey.UUID || f.Datasets[0].Settings.Rows != dataset.Many {
		t.Errorf("got %+v, %v", f, err)
	}
}
