package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Shape describes what a type's payloads hold: its exported fields with their tags, and their kinds.
// It names only the structs that have no such field, so moving or renaming any other type changes nothing.
func Shape(t reflect.Type) string { return shapeWithin(t, nil) }

func shapeWithin(t reflect.Type, outer []reflect.Type) string {
	if depth := slices.Index(outer, t); depth >= 0 {
		return fmt.Sprint("^", depth)
	}
	outer = append(outer, t)
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return t.Kind().String() + " " + shapeWithin(t.Elem(), outer)
	case reflect.Map:
		return "map " + shapeWithin(t.Key(), outer) + " " + shapeWithin(t.Elem(), outer)
	case reflect.Struct:
		var fields []string
		for f := range t.Fields() {
			if f.IsExported() || f.Anonymous {
				fields = append(fields, fmt.Sprintf("%s %q %s", f.Name, f.Tag, shapeWithin(f.Type, outer)))
			}
		}
		if fields == nil {
			return t.String()
		}
		return "{" + strings.Join(fields, "; ") + "}"
	}
	return t.Kind().String()
}
