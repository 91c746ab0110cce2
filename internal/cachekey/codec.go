package cachekey

import (
	"fmt"
	"reflect"
	"strconv"

	"github.com/google/uuid"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

// Codec converts between Go keys and ids. It is safe for concurrent use.
type Codec[K comparable] struct {
	Shape    Shape
	isStruct bool
	isID     bool // K is a string that holds the id itself
}

// IDCodec returns the codec whose keys are the ids of this shape.
func (k Shape) IDCodec() Codec[string] { return Codec[string]{Shape: k, isID: true} }

// NewCodec returns the codec for K, which must be an integer, a string, a
// UUID (any [16]byte), a dataset.Date, or a struct of those.
func NewCodec[K comparable]() (Codec[K], error) {
	t := reflect.TypeFor[K]()
	if part, ok := partType(t); ok {
		return Codec[K]{Shape: Shape{{Type: part}}}, nil
	}
	if t.Kind() != reflect.Struct {
		return Codec[K]{}, setting.Refuse("Key", "%s is not an integer, a string, a UUID, a dataset.Date or a struct of those", t)
	}
	c := Codec[K]{isStruct: true}
	for field := range t.Fields() {
		part, ok := partType(field.Type)
		if !ok || !field.IsExported() {
			return Codec[K]{}, setting.Refuse("Key", "field %s of %s is not an exported integer, string, UUID or dataset.Date", field.Name, t)
		}
		name, cached := codec.FieldName(field)
		if !cached {
			name = field.Name
		}
		c.Shape = append(c.Shape, Part{Name: name, Type: part})
	}
	return c, c.Shape.Validate()
}

func partType(t reflect.Type) (PartType, bool) {
	switch zero := reflect.Zero(t); {
	case zero.CanInt(), zero.CanUint():
		return Int, true
	case t.Kind() == reflect.String:
		return Text, true
	case isDate(t):
		return Date, true
	default:
		return UUID, t.Kind() == reflect.Array && t.Len() == 16 && t.Elem().Kind() == reflect.Uint8
	}
}

// ID returns the id of a key, or ErrBadKey.
func (c Codec[K]) ID(key K) (string, error) {
	if v := reflect.ValueOf(key); v.CanInt() {
		return strconv.FormatInt(v.Int(), 10), nil
	}
	return c.format(key)
}

// format is apart from ID because it moves the key to the heap.
func (c Codec[K]) format(key K) (string, error) {
	v := reflect.ValueOf(&key).Elem()
	if c.isID {
		return c.Shape.check(v.String())
	}
	if !c.isStruct {
		return c.Shape.ID(formatPart(v))
	}
	parts := make([]string, 0, 4)
	for i := range c.Shape {
		parts = append(parts, formatPart(v.Field(i)))
	}
	return c.Shape.ID(parts...)
}

// Parse returns the key of an id, or ErrBadKey if K cannot hold it.
func (c Codec[K]) Parse(id string) (K, error) {
	var key K
	if c.isID {
		reflect.ValueOf(&key).Elem().SetString(id)
		return key, nil
	}
	parts, err := c.Shape.Parts(id)
	if err != nil {
		return key, err
	}
	for i, part := range parts {
		v := reflect.ValueOf(&key).Elem()
		if c.isStruct {
			v = v.Field(i)
		}
		if err := parsePart(v, part); err != nil {
			return key, fmt.Errorf("%w: %.60q does not fit %s", ErrBadKey, part, v.Type())
		}
	}
	return key, nil
}

func formatPart(v reflect.Value) string {
	switch {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10)
	case v.Kind() == reflect.String:
		return v.String()
	case v.Kind() == reflect.Struct:
		day, _ := reflect.TypeAssert[fmt.Stringer](v)
		return day.String()
	default:
		return uuid.UUID(v.Bytes()).String()
	}
}

func parsePart(v reflect.Value, part string) error {
	switch {
	case v.CanInt():
		n, err := strconv.ParseInt(part, 10, v.Type().Bits())
		v.SetInt(n)
		return err
	case v.CanUint():
		n, err := strconv.ParseUint(part, 10, v.Type().Bits())
		v.SetUint(n)
		return err
	case v.Kind() == reflect.String:
		v.SetString(part)
		return nil
	case v.Kind() == reflect.Struct:
		day, err := parseDay(part)
		setDate(v, day)
		return err
	default:
		u, err := uuid.Parse(part)
		copy(v.Bytes(), u[:])
		return err
	}
}
