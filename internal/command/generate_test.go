package command_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/pkg/dataset"
)

func (s site) read(path string) string {
	s.Helper()
	text, err := os.ReadFile(path)
	s.must(err)
	return string(text)
}

// typedColumns lists a column of each type, its value, and the Go type that it gets if it is NOT NULL.
func typedColumns() [][3]string {
	return [][3]string{
		{"boolean", "true", "bool"}, {"smallint", "-1", "int64"}, {"integer", "2", "int64"}, {"bigint", "9007199254740993", "int64"}, {"oid", "7", "int64"},
		{"real", "0.1", "float64"}, {"double precision", "1.25", "float64"}, {"numeric", "NaN", "string"}, {"money", "1.50", "string"},
		{"uuid", "00000000-0000-0000-0000-00000000000a", "uuid.UUID"}, {"bytea", `\x00ff`, "[]byte"},
		{"timestamptz", "2027-01-31 12:00:00.5+01", "time.Time"}, {"timestamp", "2027-01-31 12:00", "time.Time"}, {"date", "2027-01-31", "time.Time"},
		{"time", "12:00:01", "string"}, {"timetz", "12:00+01", "string"}, {"interval", "1 year 2 days", "string"},
		{"json", `{"a": [1.50, null]}`, "json.RawMessage"}, {"jsonb", "null", "json.RawMessage"},
		{"text", "é", "string"}, {"char(3)", "a", "string"}, {"inet", "10.0.0.1", "string"}, {"int4range", "[1,3)", "string"}, {"point", "(1,2)", "string"},
		{"mood", "glad", "string"}, {"positive", "3", "int64"}, {"pair", "(1,x)", "string"}, {"int2vector", "1 2", "string"},
		{"int[][]", "{{1,NULL},{3,4}}", "[]any"}, {"mood[]", "{glad,NULL}", "[]*string"},
		{"jsonb[]", `{"{\"a\": 1}",NULL}`, "[]json.RawMessage"}, {"grid", "{1}", "[]any"},
	}
}

func TestGeneratedCodeReadsWhatARefresherStores(t *testing.T) {
	var definitions, values, nullable, names []string
	for i, c := range typedColumns() {
		definitions, values = append(definitions, fmt.Sprintf("c%d %s not null", i, c[0])), append(values, "'"+c[1]+"'")
		nullable = append(nullable, fmt.Sprintf("maybe.c%d as n%[1]d", i))
		if !strings.HasSuffix(c[0], "[]") && c[0] != "grid" {
			nullable = append(nullable, fmt.Sprintf("array[maybe.c%d, null] as a%[1]d", i))
		}
	}
	for i, name := range []string{
		"?column?", "type", "2fa", "größe", "名前", "नाम", `"`, "`", `\`, "a,b", "a", ",", "two\nlines", "-", "-,", "_", "__", " ",
		"a_b", "ab", "A B", "AB", "a-b", "MarshalJSON", "x,omitempty", "everwarm_position",
	} {
		names = append(names, fmt.Sprintf("%d as %s", i, pgx.Identifier{name}.Sanitize()))
	}
	// Each dataset adds about a second to the program's compilation, so there are few.
	s := newSite(t, fmt.Sprintf(`
  typed:
    key: {id: int}
    query: |
      select sure.*, %s, case when key.id = 3 then date 'infinity' end as forever
      from typed sure left join typed maybe on maybe.id = key.id
  ids: {key: {name: text}, rows: many, query: "select id::int from skus where id <= 2 and key.name = 'all'"}
  documents: {rows: many, query: "select '[1]'::jsonb as document union all select null"}
  names:
    key: {type: int, "a,b": text, 名前: uuid, 2nd: date}
    query: %q
  board:
    query: select nullif(c9, gen_random_uuid()) as player, c2 as score, c17 as extra from typed
    ranking: {member: player, order: score}
`, strings.Join(nullable, ", "), `select key.type k1, key."a,b" k2, key.名前 k3, key."2nd" k4, `+strings.Join(names, ", ")))
	s.exec(fmt.Sprintf(`create type mood as enum ('glad'); create type pair as (a int, b text);
		create domain positive as int check (value > 0); create domain grid as int[];
		create table typed (id int primary key, %s); insert into typed values (1, %s)`, strings.Join(definitions, ", "), strings.Join(values, ", ")))
	s.serve()

	main := s.write("main.go", s.read("testdata/generated/main.go"))
	out := filepath.Join(filepath.Dir(main), "datasets.go")
	s.run("generate --out "+out).exits(0, "with 5 datasets")
	source := strings.Join(strings.Fields(s.read(out)), " ")
	for i, c := range typedColumns() {
		if field := fmt.Sprintf(" C%d %s `", i, c[2]); !strings.Contains(source, field) {
			t.Errorf("a column of type %s is no %s", c[0], c[2])
		}
	}

	// With -race if this test has it, the program's packages are already compiled.
	info, _ := debug.ReadBuildInfo()
	race := fmt.Sprint("-race=", slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
	program := exec.CommandContext(t.Context(), "go", "run", race, main, out, s.redis, s.prefix)
	program.Env = append(program.Environ(), "GORACE=atexit_sleep_ms=0")
	output, err := program.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, output, s.read(out))
	}

	// The get command prints what is stored, and knows no Go type.
	var want []string
	for _, key := range []string{"typed 1", "typed 2", "documents", "names 7/x%2Fy/00000000-0000-0000-0000-00000000000a/2027-01-31", "board"} {
		want = append(want, s.run("get "+key).exits(0).stdout)
	}
	want = append(want, "true")
	got := slices.Collect(strings.Lines(string(output)))
	if !slices.EqualFunc(got, want, func(a, b string) bool { return reflect.DeepEqual(s.parseJSON(a), s.parseJSON(b)) }) {
		t.Errorf("the program printed\n%s\nwant\n%s", output, strings.Join(want, ""))
	}
}

func (s site) parseJSON(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	s.must(decoder.Decode(&value))
	return value
}

func TestGenerateWritesAndChecksItsFile(t *testing.T) {
	s := newSite(t, sku)
	s.redis = "${EVERWARM_TEST_UNSET}"
	s.goDatasets = []dataset.Source{goDataset("square", func(id int64) int64 { return id * id })}
	out := filepath.Join(t.TempDir(), "new", "cache", "datasets.go")
	write, check := "generate --out "+out, "generate --check --out "+out

	s.run(check).exits(4, "does not exist")
	if _, err := os.Stat(filepath.Dir(out)); err == nil {
		t.Error("--check made the folder")
	}
	s.run(write+" --json").prints(0, fmt.Sprintf(`{"file":%q,"datasets":["sku"],"written":true}`, out))
	source := s.read(out)
	if !strings.Contains(source, "\npackage cache\n") {
		t.Error(source)
	}
	s.run(check).prints(0, out+" is up to date.")

	checkedOut := strings.ReplaceAll(source, "\n", "\r\n")
	s.must(os.WriteFile(out, []byte(checkedOut), 0o600))
	s.run(check).exits(0)
	s.run(write).exits(0, "up to date")
	s.run(check+" --package other").exits(4, "out of date")
	s.exec("alter table skus alter name set not null")
	s.run(check).exits(4, "out of date")
	if s.read(out) != checkedOut {
		t.Error("the file was written")
	}
	s.run(write).exits(0, "Wrote")
	s.run(check).exits(0)
	if files, _ := os.ReadDir(filepath.Dir(out)); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}

	source = s.read(out)
	s.run("generate").exits(2, "--out")
	s.run(write+" --package func").exits(2, "cannot name a Go package")
	s.run("generate --out "+s.write("mine.go", "package mine")).exits(2, "was not written by refresher generate")
	s.withoutDatabase().run(write).exits(2, "EVERWARM_TEST_UNSET is not set")
	s.exec("alter table skus drop name")
	s.run(write).exits(2, `everwarm.yaml:6: dataset "sku": query:`, `column "name" does not exist`)
	if s.read(out) != source {
		t.Error("a failure changed the file")
	}
}

// On the standby, a role with no rights gets the file that the owner gets. No query runs, or it would divide by zero.
func TestGenerateNeedsNoRightsAndWorksOnStandbys(t *testing.T) {
	s := newSite(t, "")
	primary := sandboxtest.Postgres(t)
	s.postgres = primary.URL()
	s.exec(s.read("../../examples/schema.sql") + `
		create role guest login password 'secret'; alter role guest set default_transaction_read_only = on;
		revoke temporary on database postgres from public`)
	_, examples, _ := strings.Cut(s.read("../../examples/everwarm.yaml"), "\ndatasets:")
	s.datasets = examples + "  broken: {query: select 1 / 0 as n}\n"
	out := filepath.Join(t.TempDir(), "datasets.go")
	s.run("generate --out " + out).exits(0)
	for line := range strings.Lines(s.read(out)) {
		if strings.Contains(line, "json:") && strings.Contains(line, "*") {
			t.Errorf("the examples have a pointer: %s", line)
		}
	}
	standby, err := url.Parse(sandboxtest.Standby(t, primary).URL())
	s.must(err)
	standby.User = url.UserPassword("guest", "secret")
	s.postgres = standby.String()
	s.run("generate --check --out " + out).exits(0)
}
