package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/everwarm/everwarm/internal/codec"
)

// maxEntries bounds a mapping, which merge keys could make far larger than its text.
const maxEntries = 1000

// value is a YAML node that knows where it stands.
type value struct {
	doc  *document
	node *yaml.Node // never an alias
	name string     // its key in the mapping that holds it
	path string     // such as datasets.sku.ttl
	line int
}

// fields holds the reader of each setting that a mapping may have.
type fields map[string]func(value) error

// into returns a reader that stores what parse makes of a value.
func into[T any](target *T, parse func(value) (T, error)) func(value) error {
	return func(v value) (err error) {
		*target, err = parse(v)
		return err
	}
}

// listOf returns a parser of lists. A single item needs no brackets.
func listOf[T any](parse func(value) (T, error)) func(value) ([]T, error) {
	return func(v value) ([]T, error) {
		var list []T
		for _, item := range v.items() {
			parsed, err := parse(item)
			if err != nil {
				return nil, err
			}
			list = append(list, parsed)
		}
		return list, nil
	}
}

func (v value) errorf(format string, args ...any) error {
	where := fmt.Sprintf("%s:%d", v.doc.file, v.line)
	if v.path != "" {
		where += ": " + v.path
	}
	return fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

func (v value) join(name string) string { return strings.TrimPrefix(v.path+"."+name, ".") }

// find returns a setting below v, to report on it. One that is not in the file has v's line.
func (v value) find(path string) value {
	if found, ok := v.doc.seen[v.join(path)]; ok {
		return found
	}
	v.path = v.join(path)
	return v
}

// settings reads a mapping whose names are fixed. At the top level, names that
// start with x- are left alone, as a place for anchors.
func (v value) settings(known fields) error {
	entries, err := v.entries()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		read, ok := known[entry.name]
		switch {
		case ok:
			v.doc.seen[entry.path] = entry
			if err := read(entry); err != nil {
				return err
			}
		case v.path != "" || !strings.HasPrefix(entry.name, "x-"):
			v.line = entry.line
			return v.unknown(entry.name, slices.Sorted(maps.Keys(known)))
		}
	}
	return nil
}

func (v value) unknown(name string, known []string) error {
	name = fmt.Sprintf("%.60s", name)
	gap := func(to string) int { return distance(codec.Fold(name), codec.Fold(to)) }
	if nearest := slices.MinFunc(known, func(a, b string) int { return gap(a) - gap(b) }); gap(nearest) <= 2 {
		return v.errorf("unknown setting %q; did you mean %s?", name, nearest)
	}
	return v.errorf("unknown setting %q; the settings here are %s", name, strings.Join(known, ", "))
}

// distance counts the insertions, deletions and replacements that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		replace := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				replace++
			}
			replace, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// entries returns a mapping's entries in order, with its merge keys applied.
func (v value) entries() ([]value, error) {
	if isNull(v.node) {
		return nil, nil
	}
	if v.node.Kind != yaml.MappingNode {
		return nil, v.errorf("expected settings, each written as name: value")
	}
	entries, ok := v.doc.merged[v.node]
	if ok && entries == nil {
		return nil, v.errorf("the anchor is merged into itself")
	}
	if !ok {
		v.doc.merged[v.node] = nil
		var err error
		if entries, err = v.merge(); err != nil {
			return nil, err
		}
		v.doc.merged[v.node] = entries
	}
	entries = slices.Clone(entries)
	for i := range entries {
		entries[i].path = v.join(entries[i].name)
	}
	return entries, nil
}

// merge puts inherited entries where the merge key stands. A mapping's own
// entries win over them, and an earlier anchor wins over a later one.
func (v value) merge() ([]value, error) {
	var own []value
	lines := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		entry := v.with(pair[1])
		entry.name, entry.line = pair[0].Value, pair[0].Line
		// Without the space, the name runs on into the value, which may hold a password.
		if before, _, ok := strings.Cut(entry.name, ":"); ok {
			return nil, entry.errorf("put a space after %.60q", before+":")
		}
		if first, ok := lines[entry.name]; ok {
			return nil, entry.errorf("%.60s is set twice; the first is on line %d", entry.name, first)
		}
		lines[entry.name] = entry.line
		own = append(own, entry)
	}
	entries := []value{}
	for _, entry := range own {
		if entry.name != "<<" {
			entries = append(entries, entry)
			continue
		}
		for _, anchor := range entry.items() {
			inherited, err := anchor.entries()
			if err != nil {
				return nil, err
			}
			for _, e := range inherited {
				if _, ok := lines[e.name]; !ok {
					lines[e.name] = e.line
					entries = append(entries, e)
				}
			}
		}
	}
	if len(entries) > maxEntries {
		return nil, v.errorf("has %d entries, and the limit is %d", len(entries), maxEntries)
	}
	return entries, nil
}

func (v value) items() []value {
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.with(node)
	}
	return items
}

// with returns a node inside v, under v's path.
func (v value) with(node *yaml.Node) value {
	v.node, v.line = node, node.Line
	if node.Kind == yaml.AliasNode {
		v.node = node.Alias
	}
	return v
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }
