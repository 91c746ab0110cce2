package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"
)

// kind is the way in which a type is converted.
type kind uint8

const (
	kindBool kind = iota
	kindInt
	kindUint
	kindFloat
	kindString
	kindDuration
	kindNumber // json.Number
	kindTime
	kindBytes
	kindByteArray
	kindJSON // json.RawMessage
	kindRaw
	kindAny
	kindUnstored // a struct field that is left out, and so must be zero
	kindOneof    // the interface of a protobuf oneof
	kindPointer
	kindNull // sql.Null and its siblings: a value, then Valid
	kindSlice
	kindArray
	kindMap
	kindStruct
	kindMarshaler
)

// plan describes how to encode, decode, copy and measure one Go type. It is built
// once by reflection. Its users reach a value through an unsafe.Pointer, which
// always points to memory of exactly that type.
type plan struct {
	kind      kind
	flat      bool // assignment makes a private copy
	hasString bool // it holds a string directly, not behind a pointer
	fromJSON  bool // inside a JSON column, it may be read from the JSON's text
	jsonForms form // the methods that read that text
	size      uintptr
	typ       reflect.Type

	key, elem *plan
	methods   *methods
	variants  []*plan // of a oneof: the pointers that it may hold

	fields   []field // as in a payload, with embedded structs flattened
	unstored []field
	byExact  map[string]*field // by the name in a payload, if that must match exactly
	byName   map[string]*field // by the folded name in a payload
	byColumn map[string]*field // by the folded name in a db or gorm tag
	members  []member          // the struct's own fields that are not flat

	layout, jsonLayout atomic.Pointer[[]layoutEntry] // the keys of the last map that was read into it
}

type member struct {
	plan   *plan
	offset uintptr
}

// sliceHeader is the memory layout of every slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

func (p *plan) alloc() unsafe.Pointer { return reflect.New(p.typ).UnsafePointer() }

func (p *plan) reflect(at unsafe.Pointer) reflect.Value { return reflect.NewAt(p.typ, at).Elem() }

func (p *plan) index(first unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(first, uintptr(i)*p.size)
}

// items returns the first element and the length of a slice or an array.
func (p *plan) items(at unsafe.Pointer) (unsafe.Pointer, int) {
	if p.kind == kindArray {
		return at, p.typ.Len()
	}
	s := (*sliceHeader)(at)
	return s.data, s.len
}

// addMember records that a struct holds a value of another plan.
func (p *plan) addMember(inner *plan, offset uintptr) {
	p.hasString = p.hasString || inner.hasString
	if !inner.flat {
		p.members = append(p.members, member{inner, offset})
	}
}

type planner struct {
	plans  map[reflect.Type]*plan
	opaque bool // some type can be copied only by its own methods
}

func newPlanner() *planner { return &planner{plans: map[reflect.Type]*plan{}} }

// plan returns the plan of t. Inside a recursive type the plan may still be
// unfinished. Its flat is then false, which is right for any recursive type.
func (pl *planner) plan(t reflect.Type) (*plan, error) {
	if p, ok := pl.plans[t]; ok {
		return p, nil
	}
	p := &plan{typ: t, size: t.Size()}
	pl.plans[t] = p
	p.planJSON()
	switch {
	case t == reflect.TypeFor[Raw]():
		p.kind, p.flat, p.hasString = kindRaw, true, true
	case t == reflect.TypeFor[json.Number]():
		p.kind, p.flat, p.hasString = kindNumber, true, true
	case t == reflect.TypeFor[json.RawMessage]():
		p.kind = kindJSON
	case t == reflect.TypeFor[time.Duration]():
		p.kind, p.flat = kindDuration, true
	case t.PkgPath() == "database/sql" && strings.HasPrefix(t.Name(), "Null"):
		elem, err := pl.plan(t.Field(0).Type)
		if err != nil {
			return nil, err
		}
		p.kind, p.elem, p.flat = kindNull, elem, elem.flat
		p.addMember(elem, 0)
	case hasMethods(t):
		return p, pl.byMethods(p)
	default:
		return p, pl.byKind(p)
	}
	return p, nil
}

// byKind plans a type by its structure, whatever its methods.
func (pl *planner) byKind(p *plan) error {
	t := p.typ
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		p.kind, p.flat = kindBool, true
	case zero.CanInt():
		p.kind, p.flat = kindInt, true
	case zero.CanUint():
		p.kind, p.flat = kindUint, true
	case zero.CanFloat():
		p.kind, p.flat = kindFloat, true
	case t.Kind() == reflect.String:
		p.kind, p.flat, p.hasString = kindString, true, true
	case isTime(t):
		p.kind, p.flat = kindTime, true
	case t.Kind() == reflect.Interface && t.NumMethod() == 0:
		p.kind = kindAny
	case t.Kind() == reflect.Struct:
		return pl.structure(p)
	case slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind()):
		return pl.container(p)
	default:
		return fmt.Errorf("a payload cannot hold the type %s", t)
	}
	return nil
}

func (pl *planner) container(p *plan) (err error) {
	t := p.typ
	if p.elem, err = pl.plan(t.Elem()); err != nil {
		return err
	}
	isByte := p.elem.kind == kindUint && p.elem.size == 1
	switch k := t.Kind(); {
	case k == reflect.Pointer:
		p.kind = kindPointer
		for next := p.elem; next != nil && next.kind == kindPointer; next = next.elem {
			if next == p {
				return fmt.Errorf("%s points only to itself", t)
			}
		}
	case k == reflect.Slice && isByte:
		p.kind = kindBytes
	case k == reflect.Slice:
		p.kind = kindSlice
	case k == reflect.Array && isByte:
		p.kind, p.flat = kindByteArray, true
	case k == reflect.Array:
		p.kind, p.flat, p.hasString = kindArray, p.elem.flat, p.elem.hasString
	default:
		p.kind = kindMap
		if p.key, err = pl.plan(t.Key()); err != nil {
			return err
		}
		keys := []kind{kindInt, kindUint, kindString, kindDuration, kindNumber, kindTime, kindByteArray, kindMarshaler}
		if !p.key.flat || !slices.Contains(keys, p.key.kind) {
			return fmt.Errorf("the keys of %s are neither integers nor text", t)
		}
	}
	return nil
}

func isTime(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]())
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
