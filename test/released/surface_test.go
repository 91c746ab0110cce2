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
	const limit = 105
	var names []string
	for _, file := range publicFiles(t) {
		names = append(names, exportedNames(file)...)
	}
	if len(names) == 0 || len(names) > limit {
		t.Errorf("%d top-level names are exported, and the limit is %d: %v", len(names), limit, names)
	}
	t.Log(len(names), "names")
}

// publicFiles returns the source of the packages that users can import.
func publicFiles(t *testing.T) (files []*ast.File) {
	for _, pattern := range []string{"../../pkg/*/*.go", "../../jobs/*.go"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if !strings.HasSuffix(path, "_test.go") {
				files = append(files, parse(t, path, nil))
			}
		}
	}
	if len(files) == 0 {
		t.Fatal("found no public package")
	}
	return files
}

func parse(t *testing.T, path string, source any) *ast.File {
	file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func exportedNames(file *ast.File) (names []string) {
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
