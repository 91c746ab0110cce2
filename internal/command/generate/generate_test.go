package generate_test

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/generate"
	"github.com/everwarm/everwarm/internal/pgsql"
	"github.com/everwarm/everwarm/internal/pgsql/infer"
)

// stubs imports just the declarations that generated code uses, since the real packages take long to check.
// A test of the command compiles against those.
type stubs struct{}

func (stubs) Import(importPath string) (*types.Package, error) {
	name := path.Base(importPath)
	return typeCheck("package " + name + "\n" + map[string]string{
		"json":    "type RawMessage []byte; func Marshal(any) ([]byte, error)",
		"time":    "type Time struct{}",
		"uuid":    "type UUID [16]byte",
		"dataset": "type Date struct{}; const Many = 1; type Def[K comparable, V any] = struct{ Name string; Rows int; K K; V V }",
		"reader": `import "dataset"; type Client struct{}; type Reader[K comparable, V any] struct{}
			func For[K comparable, V any](*Client, dataset.Def[K, V]) (*Reader[K, V], error) { panic(0) }`,
		"ranking": `import "dataset"; type Reader[K, M comparable, V any] struct{}
			func For[K, M comparable, V any](any, dataset.Def[K, V]) (*Reader[K, M, V], error) { panic(0) }`,
	}[name])
}

func typeCheck(source string) (*types.Package, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, 0)
	if err != nil {
		return nil, err
	}
	return (&types.Config{Importer: stubs{}}).Check(file.Name.Name, files, []*ast.File{file}, nil)
}

func checked(t *testing.T, datasets ...generate.Dataset) *types.Scope {
	t.Helper()
	source, err := generate.Source("cache", datasets)
	if err != nil {
		t.Fatalf("%+v: %v", datasets, err)
	}
	pkg, err := typeCheck(string(source))
	if formatted, _ := format.Source(source); err != nil || !bytes.Equal(formatted, source) {
		t.Fatalf("the code is wrong, or not formatted: %v\n%s", err, source)
	}
	return pkg.Scope()
}

// randomNames returns up to n different names, each of a few pieces.
func randomNames(r *rand.Rand, n int, pieces ...string) (names []string) {
	for range n {
		name := ""
		for range 1 + r.IntN(3) {
			name += pieces[r.IntN(len(pieces))]
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func TestAnyNamesCompile(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	odd := []string{"a", "A", "b", "_", "2", "-", ",", " ", "\n", "\r", `"`, "`", `\`, "%s", "*/", "名", "ß", "ǅ", "\u0301", "\ufeff", "type", "MarshalJSON", "X", "id"}
	partTypes := []cachekey.PartType{cachekey.Int, cachekey.Text, cachekey.UUID, cachekey.Date}
	for range 50 {
		var datasets []generate.Dataset
		for _, name := range randomNames(r, 1+r.IntN(12), "a", "a", "A", "_", "-", ".", "2", "_key", "_row", "_def", "new_", "_reader") {
			d := generate.Dataset{Name: name, Many: r.IntN(2) == 0}
			if !d.Many && r.IntN(4) == 0 {
				d.Member = partTypes[r.IntN(3)]
			}
			for _, part := range randomNames(r, r.IntN(4), odd...) {
				d.Key = append(d.Key, cachekey.Part{Name: part, Type: partTypes[r.IntN(4)]})
			}
			for _, column := range randomNames(r, r.IntN(8), odd...) {
				d.Columns = append(d.Columns, pgsql.Column{Name: column, Kind: pgsql.Kind(r.IntN(8)), Array: r.IntN(4) == 0, Facts: infer.Facts(r.IntN(8))})
			}
			datasets = append(datasets, d)
		}
		checked(t, datasets...)

		first := generate.Dataset{Name: "first", Description: datasets[0].Description}
		row := checked(t, first).Lookup("First").Type().Underlying().(*types.Struct)
		for i, c := range first.Columns {
			if name, _ := codec.FieldName(reflect.StructField{Tag: reflect.StructTag(row.Tag(i))}); name != c.Name || !row.Field(i).Exported() {
				t.Fatalf("column %q became %s %s", c.Name, row.Field(i), row.Tag(i))
			}
		}
	}
}

func TestNamesReadAsGo(t *testing.T) {
	want := [][2]string{
		{"user_id", "UserID"}, {"userId", "UserID_2"}, {"image_urls", "ImageURLs"}, {"UNIT PRICE", "UnitPrice"},
		{"?column?", "Column"}, {"2fa", "X2fa"}, {"größe", "Größe"}, {"名前", "X名前"}, {"-", "X"},
	}
	d := generate.Dataset{Name: "product"}
	for _, names := range want {
		d.Columns = append(d.Columns, pgsql.Column{Name: names[0]})
	}
	scope := checked(t, d, generate.Dataset{Name: "product_key"})
	for i, names := range want {
		if got := scope.Lookup("Product").Type().Underlying().(*types.Struct).Field(i).Name(); got != names[1] {
			t.Errorf("%q became %s, want %s", names[0], got, names[1])
		}
	}
	const declared = "[NewProductKey_2Reader NewProductReader Product ProductDef ProductKey ProductKey_2 ProductKey_2Def ProductKey_2Key]"
	if got := fmt.Sprint(scope.Names()); got != declared {
		t.Errorf("the package declares %s", got)
	}
}

func TestPackageOf(t *testing.T) {
	for _, c := range []struct{ folder, file, text, want string }{
		{"cache", "a.go", "// Package shop sells.\npackage shop", "shop"},
		{"cache", "a_test.go", "package shop_test", "shop"},
		{"cache", "a.go", "//go:build ignore\n\npackage main", "cache"},
		{"cache", "a.go", "", "cache"},
		{"cache", "out.go", "package old", "cache"},
		{"My-Shop.v2", "a.txt", "package shop", "myshopv2"},
		{"type", "_a.go", "package shop", "cachetype"},
		{"2027", "a.txt", "", "cache2027"},
	} {
		folder := filepath.Join(t.TempDir(), c.folder)
		if err := os.Mkdir(folder, 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(folder, c.file), []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := generate.PackageOf(filepath.Join(folder, "out.go")); got != c.want || err != nil {
			t.Errorf("%s/%s with %q: got %s, %v", c.folder, c.file, strings.TrimSpace(c.text), got, err)
		}
	}
}
