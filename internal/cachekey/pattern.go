package cachekey

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/codec"
)

// Pattern stands for all keys that have the same values in some of their parts.
type Pattern struct {
	Parts []int  // the positions of those parts, ascending
	ID    string // their values, as an id of the shape that Select returns for Parts
}

// Select returns the shape of the parts at these positions.
func (k Shape) Select(positions []int) Shape {
	selected := make(Shape, len(positions))
	for i, position := range positions {
		selected[i] = k[position]
	}
	return selected
}

// Where returns the pattern that gives each named part its value. Names compare as field names do.
func (k Shape) Where(values map[string]string) (Pattern, error) {
	if len(k) < 2 || len(values) == 0 {
		return Pattern{}, fmt.Errorf("%w: name at least one part of a key that has several; this key is (%s)", ErrBadKey, k)
	}
	var p Pattern
	byPosition := make([]string, len(k))
	for name, value := range values {
		position := slices.IndexFunc(k, func(part Part) bool { return codec.Fold(part.Name) == codec.Fold(name) })
		if position < 0 {
			return Pattern{}, fmt.Errorf("%w: the key (%s) has no part %.60q", ErrBadKey, k, name)
		} else if slices.Contains(p.Parts, position) {
			return Pattern{}, fmt.Errorf("%w: the part %q is named twice", ErrBadKey, k[position].Name)
		}
		p.Parts, byPosition[position] = append(p.Parts, position), value
	}
	slices.Sort(p.Parts)
	ordered := make([]string, len(p.Parts))
	for i, position := range p.Parts {
		ordered[i] = byPosition[position]
	}
	var err error
	p.ID, err = k.Select(p.Parts).ID(ordered...)
	return p, err
}

// Where returns the pattern of the keys that equal like in the named parts.
func (c Codec[K]) Where(like K, names []string) (Pattern, error) {
	parts, err := c.plainParts(like)
	if err != nil {
		return Pattern{}, err
	}
	values := map[string]string{}
	for _, name := range names {
		values[name] = ""
		for i, part := range c.Shape {
			if codec.Fold(part.Name) == codec.Fold(name) {
				values[name] = parts[i]
			}
		}
	}
	return c.Shape.Where(values)
}

// plainParts returns a key's parts as text. Those of a struct are not checked, since some may be unset.
func (c Codec[K]) plainParts(key K) ([]string, error) {
	if !c.isStruct {
		id, err := c.ID(key)
		if err != nil {
			return nil, err
		}
		return c.Shape.Parts(id)
	}
	parts := make([]string, len(c.Shape))
	for i := range parts {
		parts[i] = formatPart(reflect.ValueOf(&key).Elem().Field(i))
	}
	return parts, nil
}

// Matches reports whether an id has the pattern's values.
func (p Pattern) Matches(id string) bool {
	values, ok := ValuesAt(id, p.Parts)
	return ok && values == p.ID
}

// ValuesAt returns the ID of the pattern with these Parts that an id matches. It reports false if the id lacks one of them.
func ValuesAt(id string, positions []int) (string, bool) {
	parts, values := strings.Split(id, "/"), make([]string, len(positions))
	for i, position := range positions {
		if position >= len(parts) {
			return "", false
		}
		values[i] = parts[position]
	}
	return strings.Join(values, "/"), true
}

// Glob returns a Redis pattern for the ids of n parts that match. Other text may fit it too.
func (p Pattern) Glob(n int) string {
	escaper := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
	parts := slices.Repeat([]string{"*"}, n)
	for i, value := range strings.Split(p.ID, "/") {
		parts[p.Parts[i]] = escaper.Replace(value)
	}
	return strings.Join(parts, "/")
}
