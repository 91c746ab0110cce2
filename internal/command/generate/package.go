package generate

import (
	"go/build"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// IsPackageName reports whether a package clause can have this name.
func IsPackageName(name string) bool { return token.IsIdentifier(name) && name != "_" }

// PackageOf returns the package that a Go file at this path belongs to: that of the
// other Go files in its folder, or else one that is named after the folder.
func PackageOf(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	folder, own := filepath.Split(path)
	entries, _ := os.ReadDir(folder) // It may not exist yet.
	for _, entry := range entries {
		// A file that the build leaves out, such as a script, may be of another package.
		if built, _ := build.Default.MatchFile(folder, entry.Name()); !built || entry.Name() == own || filepath.Ext(entry.Name()) != ".go" {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(folder, entry.Name()), nil, parser.PackageClauseOnly)
		if err != nil {
			continue
		}
		if strings.HasSuffix(entry.Name(), "_test.go") {
			return strings.TrimSuffix(file.Name.Name, "_test"), nil
		}
		return file.Name.Name, nil
	}
	name := regexp.MustCompile(`[^\pL\p{Nd}_]`).ReplaceAllString(strings.ToLower(filepath.Base(folder)), "")
	if !IsPackageName(name) {
		name = "cache" + name
	}
	return name, nil
}
