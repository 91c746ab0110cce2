package codec

import (
	"reflect"
	"strings"
)

// FieldName returns the name that a struct field has in a payload: its msgpack
// tag, else its json tag, else its Go name. It returns false for a field
// tagged "-".
func FieldName(field reflect.StructField) (string, bool) {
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

// Fold returns the form in which names are compared: lower case, without underscores.
func Fold(name string) string {
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}
