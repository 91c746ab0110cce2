package scaffold

import (
	"cmp"
	_ "embed"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec"
)

//go:embed everwarm.yaml.tmpl
var fileTemplate string

// Dataset is the dataset of one table, as the file has it.
type Dataset struct {
	Name        string
	Key         string   // the parts with their types
	Parts       []string // the parts' names
	Query, Keys string
	// Notes say what may surprise the user. Each is one line.
	Notes []string
}

// Datasets returns one dataset for each table, and leaves out a table that is repeated.
func Datasets(tables []Table) (datasets []Dataset) {
	// A table whose name will do keeps it, even if another's is changed to the same.
	owners, done := map[string]string{}, map[string]bool{}
	for _, t := range tables {
		owners[t.Name] = cmp.Or(owners[t.Name], t.SQL)
	}
	for _, t := range tables {
		if done[t.SQL] {
			continue
		}
		name := firstFree(datasetName(t.Name), func(name string) bool {
			_, err := spec.Of(&spec.Dataset{Def: spec.Def{Name: name}}) // some names are reserved
			return err == nil && cmp.Or(owners[name], t.SQL) == t.SQL
		})
		owners[name], done[t.SQL] = t.SQL, true
		datasets = append(datasets, newDataset(name, t))
	}
	return datasets
}

func newDataset(name string, t Table) Dataset {
	d := Dataset{Name: name}
	var key, conditions, columns, linked []string
	taken := map[string]bool{}
	for _, column := range t.Key {
		part := firstFree(partName(column.Name), func(name string) bool { return !taken[codec.Fold(name)] })
		taken[codec.Fold(part)] = true
		value := "key." + part
		switch {
		case column.Cast != "":
			value += "::" + column.Cast
			d.Notes = append(d.Notes, fmt.Sprintf("A key cannot have the type %q, so %s is text.", column.Cast, part))
		case column.Ambiguous:
			d.Notes = append(d.Notes, fmt.Sprintf("One row can match several spellings of %s.", part))
		default:
			linked = append(linked, part)
		}
		d.Parts, key = append(d.Parts, part), append(key, part+": "+string(column.Part))
		conditions, columns = append(conditions, column.SQL+" = "+value), append(columns, column.SQL)
	}
	if len(linked) == 0 {
		d.Notes = append(d.Notes, "So each write to the table makes every key stale.")
	} else if len(linked) < len(t.Key) {
		d.Notes = append(d.Notes, "So a write refreshes all cached keys with the same "+strings.Join(linked, " and ")+".")
	}
	selected, secrets := splitColumns(t)
	if len(secrets) > 0 {
		d.Notes = append(d.Notes, "These columns are left out, since they look like secrets: "+strings.Join(secrets, ", ")+". Add any that may be cached.")
	}
	from := "from " + t.SQL
	if t.Name == "key" {
		from += " t" // or it would hide the key's own row
	}
	d.Key, d.Keys = strings.Join(key, ", "), "select "+strings.Join(columns, ", ")+" "+from
	d.Query = selectList(selected) + "\n" + from + "\nwhere " + strings.Join(conditions, " and ")
	return d
}

// splitColumns returns the columns to select, as in SQL, and the quoted names of the others. Whoever reads a value knows its key already.
func splitColumns(t Table) (selected, secrets []string) {
	for _, column := range t.Columns {
		inKey := slices.ContainsFunc(t.Key, func(k KeyColumn) bool { return k.Name == column.Name })
		if !inKey && column.looksSecret() {
			secrets = append(secrets, strconv.Quote(column.Name))
		} else {
			selected = append(selected, column.SQL)
		}
	}
	return selected, secrets
}

// selectList wraps its lines.
func selectList(columns []string) string {
	const width = 100
	lines := []string{"select " + columns[0]}
	for _, column := range columns[1:] {
		last := &lines[len(lines)-1]
		if *last += ","; len(*last)+len(column) < width {
			*last += " " + column
		} else {
			lines = append(lines, "  "+column)
		}
	}
	return strings.Join(lines, "\n")
}

// datasetName replaces what a dataset's name cannot hold. Postgres's names are short enough.
func datasetName(table string) string {
	name := regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(table, "_")
	return cmp.Or(strings.TrimLeft(name, "_.-"), "table")
}

// partName returns a name that neither YAML nor SQL needs quotes for.
func partName(column string) string {
	name := regexp.MustCompile(`([a-z\d])([A-Z])`).ReplaceAllString(column, "${1}_$2")
	name = regexp.MustCompile(`\W+`).ReplaceAllString(name, "_")
	return cmp.Or(strings.ToLower(strings.TrimRight(strings.TrimLeft(name, "_0123456789"), "_")), "id")
}

// firstFree returns name, or else the first of name_2, name_3 and so on that is free.
func firstFree(name string, free func(string) bool) string {
	const room = 58 // within the longest name that Postgres keeps
	for n, candidate := 2, name[:min(len(name), 63)]; ; n++ {
		if free(candidate) {
			return candidate
		}
		candidate = fmt.Sprintf("%.*s_%d", room, name, n)
	}
}

// Write writes the configuration file.
func Write(w io.Writer, datasets []Dataset) error {
	return template.Must(template.New("").Funcs(template.FuncMap{"sql": yamlSQL}).Parse(fileTemplate)).Execute(w, datasets)
}

// yamlSQL writes SQL as the value of a dataset's setting, in the plainest style that keeps it exact.
func yamlSQL(sql string) string {
	switch {
	case regexp.MustCompile(`^[\w ,."]+$`).MatchString(sql):
		return sql
	case strings.ContainsFunc(sql, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }):
		return strconv.Quote(sql) // YAML has all of Go's escapes
	}
	return "|\n      " + strings.ReplaceAll(sql, "\n", "\n      ")
}
