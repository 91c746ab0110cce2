package released

import (
	"go/ast"
	"go/types"
	"path"
	"slices"
	"strings"
	"testing"
)

func TestThePublicAPIShowsOnlyWhatUsersCanName(t *testing.T) {
	packages := map[string][]*ast.File{}
	for _, file := range publicFiles(t) {
		packages[file.Name.Name] = append(packages[file.Name.Name], file)
	}
	for name, files := range packages {
		for _, leak := range leaks(files) {
			t.Errorf("package %s shows %s, which users cannot name; put it behind a seal.Box", name, leak)
		}
	}
}

func TestEachKindOfLeakIsFound(t *testing.T) {
	const head = `package p; import ("m/internal/seal"; in "m/internal/engine"); type hidden struct{}; type sealed = seal.Box[in.T]; `
	for source, want := range map[string]int{
		"func F(in.T) []in.T":                          2,
		"func F[K in.T]()":                             1,
		"func (*R[K]) M() map[string]hidden":           1,
		"type A = in.T":                                1,
		"type A in.T":                                  1,
		"type S struct{ F func() in.T }":               1,
		"type S struct{ *in.T; hidden }":               2,
		"type I interface{ M() in.T }":                 1,
		"var V in.T; var W = in.New(); const C = in.C": 3,
		"type S struct{ f in.T; sealed }":              0,
		"func f(in.T); func (hidden) M(in.T)":          0,
		"func F(hidden int); var ErrX = in.ErrX":       0,
	} {
		if got := leaks([]*ast.File{parse(t, "p.go", head+source)}); len(got) != want {
			t.Errorf("%s: found %q, want %d", source, got, want)
		}
	}
}

// leaks returns the internal names and unexported types that one package's exported declarations mention.
func leaks(files []*ast.File) (found []string) {
	unexported := map[string]bool{} // true for an alias of a seal.Box, which may be embedded
	for _, file := range files {
		ast.Inspect(file, func(node ast.Node) bool {
			if spec, ok := node.(*ast.TypeSpec); ok && !spec.Name.IsExported() {
				unexported[spec.Name.Name] = spec.Assign.IsValid() && strings.HasPrefix(types.ExprString(spec.Type), "seal.Box[")
			}
			_, isFunc := node.(*ast.FuncDecl)
			return !isFunc
		})
	}
	for _, file := range files {
		internal := internalImports(file)
		var visit func(ast.Node) bool
		visit = func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Name.IsExported() && (node.Recv == nil || ast.IsExported(strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*"))) {
					ast.Inspect(node.Type, visit)
				}
			case *ast.TypeSpec:
				return node.Name.IsExported()
			case *ast.ValueSpec:
				// A sentinel has the type error, wherever it is made.
				isSentinel := node.Type == nil && strings.HasPrefix(node.Names[0].Name, "Err")
				return !isSentinel && slices.ContainsFunc(node.Names, (*ast.Ident).IsExported)
			case *ast.StructType:
				for _, field := range node.Fields.List {
					embedded := len(field.Names) == 0 && !unexported[types.ExprString(field.Type)]
					if embedded || slices.ContainsFunc(field.Names, (*ast.Ident).IsExported) {
						ast.Inspect(field.Type, visit)
					}
				}
			case *ast.Field:
				ast.Inspect(node.Type, visit)
			case *ast.SelectorExpr:
				if internal[types.ExprString(node.X)] {
					found = append(found, types.ExprString(node))
				}
			case *ast.Ident:
				if _, ok := unexported[node.Name]; ok {
					found = append(found, node.Name)
				}
			default:
				return true
			}
			return false
		}
		for _, decl := range file.Decls {
			ast.Inspect(decl, visit)
		}
	}
	return found
}

// internalImports returns the names by which a file knows internal packages.
func internalImports(file *ast.File) map[string]bool {
	names := map[string]bool{}
	for _, spec := range file.Imports {
		imported := strings.Trim(spec.Path.Value, `"`)
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		names[name] = strings.Contains(imported, "/internal/")
	}
	return names
}
