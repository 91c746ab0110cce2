package codec_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
)

func TestAShapeChangesWithFieldsAndNotWithTheNamesOfTypes(t *testing.T) {
	type tree struct{ Children []*tree }
	type renamed struct{ Children []*renamed }
	if a, b := codec.Shape(reflect.TypeFor[tree]()), codec.Shape(reflect.TypeFor[renamed]()); a != b {
		t.Errorf("%s became %s", a, b)
	}
	seen := map[string]bool{}
	for _, value := range []any{
		tree{}, 1, "", []int{}, map[string]int{}, map[string]string{}, time.Time{}, struct{}{},
		struct{ A int }{}, struct{ B int }{}, struct{ A string }{}, struct{ A *int }{}, struct{ A, B int }{}, struct{ tree }{},
		struct {
			A int `json:"b"`
		}{},
	} {
		shape := codec.Shape(reflect.TypeOf(value))
		if seen[shape] {
			t.Errorf("%T shares the shape %s with another type", value, shape)
		}
		seen[shape] = true
	}
}
