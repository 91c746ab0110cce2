package codec

import (
	"reflect"
	"strings"
)

// FieldName returns the name that a struct field has in a payload: its exact name,
// else its msgpack tag, else its json tag, else its Go name. It returns false for a
// field tagged "-".
func FieldName(field reflect.StructField) (string, bool) {
	if name, exact := exactName(field); exact {
		return name, true
	}
	for _, key := range [...]string{"msgpack", "json"} {
		tag := field.Tag.Get(key)
		if tag == "-" {
			return "", false
		}
		if name, _, _ := strings.Cut(tag, ","); name != "" {
			return name, true
		}
	}
	return field.Name, true
}

// exactName returns the name in a tag such as everwarm:"name=a_b". The name may hold any
// character, and is not folded, so that a struct can tell any two columns apart.
func exactName(field reflect.StructField) (string, bool) {
	return strings.CutPrefix(field.Tag.Get("everwarm"), "name=")
}

// columnName returns the column that a field's db or gorm tag names, if any. It
// returns false if the tag says that the field has no column.
func columnName(field reflect.StructField) (string, bool) {
	if name, _, _ := strings.Cut(field.Tag.Get("db"), ","); name == "-" {
		return "", false
	} else if name != "" {
		return name, true
	}
	for setting := range strings.SplitSeq(field.Tag.Get("gorm"), ";") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(setting), ":"); strings.ToLower(key) {
		case "column":
			return value, true
		case "-":
			return "", value == "migration"
		}
	}
	return "", true
}

// Fold returns the form in which names are compared: lower case, without underscores.
func Fold(name string) string {
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}
