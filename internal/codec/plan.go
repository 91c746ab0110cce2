package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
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
	size      uintptr
	typ       reflect.Type

	key, elem *plan
	methods   *methods

	fields  []field                       // as in a payload, with embedded structs flattened
	byName  map[string]int                // folded name to index in fields
	members []member                      // the struct's own fields that are not flat
	layout  atomic.Pointer[[]layoutEntry] // the keys of the last map that was read into it
}

type member struct {
	plan   *plan
	offset uintptr
}

type field struct {
	member
	via      []member // the embedded pointers that lead to the field
	name     string   // in Go
	key      string   // in a payload, as msgpack
	optional bool
}

// at returns the field's address in a struct. A nil embedded pointer on the way
// is filled if create is set, and otherwise makes the result nil.
func (f *field) at(base unsafe.Pointer, create bool) unsafe.Pointer {
	for _, hop := range f.via {
		next := (*unsafe.Pointer)(unsafe.Add(base, hop.offset))
		if *next == nil {
			if !create {
				return nil
			}
			*next = hop.plan.elem.alloc()
		}
		base = *next
	}
	return unsafe.Add(base, f.offset)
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
func (pl *planner) byKind(p *plan) (err error) {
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
		p.kind, p.byName = kindStruct, map[string]int{}
		err = pl.addFields(p, []reflect.Type{t}, field{})
		p.flat = len(p.members) == 0
	case slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind()):
		return pl.container(p)
	default:
		return fmt.Errorf("a payload cannot hold the type %s", t)
	}
	return err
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

// addFields adds the fields of the last struct in chain to p. The chain leads from
// p through embedded structs, and outer gives the position of the last one.
func (pl *planner) addFields(p *plan, chain []reflect.Type, outer field) error {
	t := chain[len(chain)-1]
	if t.Size() > 0 && !slices.ContainsFunc(slices.Collect(t.Fields()), isExposed) {
		return fmt.Errorf("%s has neither exported fields nor marshalling methods", t)
	}
	for sf := range t.Fields() {
		name, cached := FieldName(sf)
		if !cached || !isExposed(sf) {
			continue
		}
		inner, err := pl.plan(sf.Type)
		if err != nil {
			return errorAt("."+sf.Name, err)
		}
		if len(chain) == 1 {
			p.addMember(inner, sf.Offset)
		}
		f := field{
			member: member{inner, outer.offset + sf.Offset}, via: outer.via, name: sf.Name,
			optional: outer.optional || sf.Tag.Get("everwarm") == "optional",
		}
		switch embedded := pointee(sf.Type); {
		case !sf.Anonymous || name != sf.Name || !isPlainStruct(embedded):
			err = p.addField(name, f)
		case slices.Contains(chain, embedded):
			err = errors.New("the struct embeds itself")
		default:
			if sf.Type != embedded {
				f.via, f.offset = append(slices.Clip(f.via), f.member), 0
			}
			err = pl.addFields(p, append(chain, embedded), f)
		}
		if err != nil {
			return errorAt("."+sf.Name, err)
		}
	}
	return nil
}

func (p *plan) addField(name string, f field) error {
	if i, taken := p.byName[Fold(name)]; taken {
		return fmt.Errorf("its name %q also matches the field %s", name, p.fields[i].name)
	}
	key, err := msgpack.Marshal(name)
	f.key = string(key)
	p.byName[Fold(name)] = len(p.fields)
	p.fields = append(p.fields, f)
	return err
}

func isExposed(f reflect.StructField) bool {
	return f.IsExported() || f.Anonymous && isPlainStruct(pointee(f.Type))
}

// isPlainStruct reports whether t is a struct that is written as a map of its fields.
func isPlainStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !isTime(t) && !hasMethods(t)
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
