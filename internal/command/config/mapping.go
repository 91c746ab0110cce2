package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxEntries bounds a mapping, which merge keys could make far larger than its text.
const maxEntries = 1000

// entries returns a mapping's entries, with its merge keys (<<) applied.
//
// The YAML library does the merge, and finds repeated names. Its result is a Go
// map, so each entry's line and order are taken from the file: errors need the
// line, and a key's parts need the order. Inherited entries go where the << is.
func (n node) entries() ([]node, error) {
	expansion := mergeExpansion{finished: map[*yaml.Node]bool{}}
	mapping, err := expansion.expand(n)
	if err != nil {
		return nil, err
	}
	var merged map[string]yaml.Node
	if err := mapping.Decode(&merged); err != nil {
		return nil, n.mergeError(err)
	}
	if len(merged) > maxEntries {
		return nil, n.tooManyEntriesError(len(merged))
	}
	var entries []node
	for pair := range slices.Chunk(expansion.pairs, 2) {
		key, value := pair[0], pair[1]
		if kept := merged[key.Value]; kept.Line == value.Line && kept.Column == value.Column {
			entry := n.child(value)
			entry.name, entry.path, entry.line = key.Value, n.join(key.Value), key.Line
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// mergeExpansion copies a mapping for the YAML library to decode, and lists what it holds.
type mergeExpansion struct {
	pairs    []*yaml.Node        // every name and value, own or inherited, in order
	finished map[*yaml.Node]bool // the mappings met so far; false while one is being copied
}

// expand returns a copy of a mapping that holds its merged mappings in place of
// their aliases, each only once. The library would otherwise refuse a large or
// deeply shared anchor as "excessive aliasing". Every name in the copy is a
// string, so that a dataset can be called 2024 or null.
func (e *mergeExpansion) expand(n node) (*yaml.Node, error) {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	switch finished, met := e.finished[n.raw]; {
	case finished || isNull(n.raw):
		return mapping, nil
	case met:
		return nil, n.errorf("the anchor is merged into itself")
	case n.raw.Kind != yaml.MappingNode:
		return nil, n.errorf("expected settings, each written as name: value")
	case len(n.raw.Content)/2 > maxEntries+1: // the library's search for repeated names is quadratic
		return nil, n.tooManyEntriesError(len(n.raw.Content) / 2)
	}
	e.finished[n.raw] = false
	for pair := range slices.Chunk(n.raw.Content, 2) {
		key, value := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: pair[0].Value, Line: pair[0].Line}, pair[1]
		entry := n.child(value)
		entry.line = key.Line
		// Without the space, the name runs on into the value, which may hold a password.
		if before, _, ok := strings.Cut(key.Value, ":"); ok {
			return nil, entry.errorf("put a space after %.60q", before+":")
		}
		if key.Value == "<<" {
			key.Tag, value = "!!merge", &yaml.Node{Kind: yaml.SequenceNode}
			for _, item := range entry.items() {
				inherited, err := e.expand(item)
				if err != nil {
					return nil, err
				}
				value.Content = append(value.Content, inherited)
			}
		} else {
			e.pairs = append(e.pairs, key, value)
		}
		mapping.Content = append(mapping.Content, key, value)
	}
	e.finished[n.raw] = true
	return mapping, nil
}

// mergeError rewords the library's error about a repeated name as FILE:LINE: cause.
func (n node) mergeError(err error) error {
	if failed, ok := errors.AsType[*yaml.TypeError](err); ok {
		var name string
		var first int
		if _, err := fmt.Sscanf(failed.Errors[0], "line %d: mapping key %q already defined at line %d", &n.line, &name, &first); err == nil {
			return n.errorf("%.60s is set twice; the first is on line %d", name, first)
		}
	}
	return n.errorf("%w", err)
}

func (n node) tooManyEntriesError(count int) error {
	return n.errorf("has %d entries, and the limit is %d", count, maxEntries)
}
