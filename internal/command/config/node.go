package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// node is a YAML node with its place in the file, which every error names.
type node struct {
	doc  *document
	raw  *yaml.Node // never an alias
	name string     // its key in the mapping that holds it
	path string     // such as datasets.sku.ttl
	line int
}

// decoders holds, by name, the function that decodes each setting that a mapping may have.
type decoders map[string]func(node) error

// into returns a decoder that parses a node and stores the result in target.
func into[T any](target *T, parse func(node) (T, error)) func(node) error {
	return func(n node) (err error) {
		*target, err = parse(n)
		return err
	}
}

// listOf returns a parser of lists. A single item needs no brackets.
func listOf[T any](parse func(node) (T, error)) func(node) ([]T, error) {
	return func(n node) ([]T, error) {
		var list []T
		for _, item := range n.items() {
			parsed, err := parse(item)
			if err != nil {
				return nil, err
			}
			list = append(list, parsed)
		}
		return list, nil
	}
}

func (n node) errorf(format string, args ...any) error {
	where := fmt.Sprintf("%s:%d", n.doc.file, n.line)
	if n.path != "" {
		where += ": " + n.path
	}
	return fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

func (n node) join(name string) string { return strings.TrimPrefix(n.path+"."+name, ".") }

// lookup returns the setting at a path below n, for use in an error. If the file
// does not have that setting, the error names n's line.
func (n node) lookup(path string) node {
	if found, ok := n.doc.decoded[n.join(path)]; ok {
		return found
	}
	n.path = n.join(path)
	return n
}

// decodeSettings decodes a mapping, and refuses a name that has no decoder. At the
// top level it ignores names that start with x-, so that they can hold anchors.
func (n node) decodeSettings(known decoders) error {
	entries, err := n.entries()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		decode, ok := known[entry.name]
		switch {
		case ok:
			n.doc.decoded[entry.path] = entry
			if err := decode(entry); err != nil {
				return err
			}
		case n.path != "" || !strings.HasPrefix(entry.name, "x-"):
			n.line = entry.line
			return n.unknownSettingError(entry.name, slices.Sorted(maps.Keys(known)))
		}
	}
	return nil
}

// items returns the items of a list. Any other node counts as a list of one.
func (n node) items() []node {
	if n.raw.Kind != yaml.SequenceNode {
		return []node{n}
	}
	items := make([]node, len(n.raw.Content))
	for i, raw := range n.raw.Content {
		items[i] = n.child(raw)
	}
	return items
}

// child returns a node inside n, with n's path. An alias is replaced by what it refers to.
func (n node) child(raw *yaml.Node) node {
	n.raw, n.line = raw, raw.Line
	if raw.Kind == yaml.AliasNode {
		n.raw = raw.Alias
	}
	return n
}

func isNull(raw *yaml.Node) bool { return raw.ShortTag() == "!!null" }
