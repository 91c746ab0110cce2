package released

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"
)

// Every exported name is a promise, so there is a limit to how many there are.
func TestThePublicAPIStaysSmall(t *testing.T) {
	const limit = 90
	var names []string
	for _, pattern := range []string{"../../pkg/*/*.go", "../../jobs/*.go"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if !strings.HasSuffix(path, "_test.go") {
				names = append(names, exportedNames(t, path)...)
			}
		}
	}
	if len(names) == 0 || len(names) > limit {
		t.Errorf("%d top-level names are exported, and the limit is %d: %v", len(names), limit, names)
	}
	t.Log(len(names), "names")
}

func exportedNames(t *testing.T, path string) (names []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	add := func(idents ...*ast.Ident) {
		for _, ident := range idents {
			if ident.IsExported() {
				names = append(names, file.Name.Name+"."+ident.Name)
			}
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil {
				add(node.Name)
			}
		case *ast.TypeSpec:
			add(node.Name)
		case *ast.ValueSpec:
			add(node.Names...)
		default:
			return true
		}
		return false
	})
	return names
}
