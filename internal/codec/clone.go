package codec

import (
	"maps"
	"reflect"
	"slices"
	"unsafe"
)

// A column is n values of one type that lie at even distances, as one field does in a list of rows.
type column struct {
	first  unsafe.Pointer
	stride uintptr
	n      int
}

func (c column) at(i int) unsafe.Pointer { return unsafe.Add(c.first, uintptr(i)*c.stride) }

// deepCopy replaces all that the value at an address points to with copies.
func (p *plan) deepCopy(at unsafe.Pointer) { p.deepCopyColumn(column{first: at, n: 1}) }

// deepCopyColumn is deepCopy for each value of a column. Its slices need only one allocation.
func (p *plan) deepCopyColumn(c column) {
	switch {
	case p.flat || c.n == 0:
	case p.kind == kindStruct || p.kind == kindNull:
		for _, m := range p.members {
			m.plan.deepCopyColumn(column{unsafe.Add(c.first, m.offset), c.stride, c.n})
		}
	case p.kind == kindSlice:
		p.elem.deepCopyColumn(p.reallocate(c))
	default:
		for i := range c.n {
			p.deepCopyOther(c.at(i))
		}
	}
}

func (p *plan) deepCopyOther(at unsafe.Pointer) {
	if p.isNil(at) {
		return
	}
	switch p.kind {
	case kindBytes, kindJSON:
		*(*[]byte)(at) = slices.Clone(*(*[]byte)(at))
	case kindAny:
		*(*any)(at) = cloneAny(*(*any)(at))
	case kindOneof:
		if variant, pointer := p.variant(at); variant != nil {
			variant.deepCopy(pointer)
			p.reflect(at).Set(variant.reflect(pointer))
		}
	case kindPointer:
		target := reflect.New(p.elem.typ)
		target.Elem().Set(p.elem.reflect(*(*unsafe.Pointer)(at)))
		*(*unsafe.Pointer)(at) = target.UnsafePointer()
		p.elem.deepCopy(target.UnsafePointer())
	case kindArray:
		p.elem.deepCopyColumn(column{at, p.elem.size, p.typ.Len()})
	case kindMap:
		p.deepCopyMap(at)
	case kindMarshaler:
		if p.methods.memory != nil {
			p.methods.memory.deepCopy(at)
		} else if copied, err := p.roundTrip(at); err == nil { // as it was when the value was decoded
			p.reflect(at).Set(p.reflect(copied))
		}
	}
}

// reallocate moves the elements of a column of slices to one new array, which it returns.
// No slice keeps spare capacity, so appending to one cannot reach the next.
func (p *plan) reallocate(c column) column {
	total := 0
	for i := range c.n {
		total += (*sliceHeader)(c.at(i)).len
	}
	var all sliceHeader
	p.reflect(unsafe.Pointer(&all)).Grow(total) // This takes one allocation, where reflect.MakeSlice takes two.
	for i := range c.n {
		s := (*sliceHeader)(c.at(i))
		s.cap = s.len
		if s.len == 0 {
			continue
		}
		moved := sliceHeader{p.elem.index(all.data, all.len), s.len, s.len}
		if p.elem.kind == kindString { // These are common in rows, and reflection would take three times as long.
			copy(unsafe.Slice((*string)(moved.data), s.len), *(*[]string)(c.at(i)))
		} else {
			reflect.Copy(p.reflect(unsafe.Pointer(&moved)), p.reflect(c.at(i)))
		}
		s.data = moved.data
		all.len += s.len
	}
	return column{all.data, p.elem.size, total}
}

func (p *plan) deepCopyMap(at unsafe.Pointer) {
	if p.isObject() {
		*(*map[string]any)(at) = cloneObject(*(*map[string]any)(at))
		return
	}
	v := p.reflect(at)
	copied := reflect.MakeMapWithSize(p.typ, v.Len())
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for iter := v.MapRange(); iter.Next(); {
		key.SetIterKey(iter)
		elem.SetIterValue(iter)
		p.elem.deepCopy(elem.Addr().UnsafePointer())
		copied.SetMapIndex(key, elem)
	}
	v.Set(copied)
}

// cloneAny copies what decoder.any returns.
func cloneAny(v any) any {
	switch v := v.(type) {
	case []byte:
		return slices.Clone(v)
	case map[string]any:
		return cloneObject(v)
	case []any:
		copied := slices.Clone(v)
		for i, item := range v {
			copied[i] = cloneAny(item)
		}
		return copied
	}
	return v
}

func cloneObject(m map[string]any) map[string]any {
	copied := maps.Clone(m)
	for key, item := range m {
		switch item.(type) {
		case []byte, []any, map[string]any:
			copied[key] = cloneAny(item)
		}
	}
	return copied
}

// memoryPlan returns a plan that only copies and measures a type with marshalling
// methods. outer lists the types that contain it. It is nil if a pointer in the type
// might lead to a cycle, or to something whose identity matters.
func memoryPlan(t reflect.Type, outer []reflect.Type) *plan {
	if slices.Contains(outer, t) {
		return nil
	}
	outer = append(outer, t)
	p := &plan{typ: t, size: t.Size()}
	switch k := t.Kind(); {
	case k <= reflect.Complex128, k == reflect.String, isTime(t), t.PkgPath() == "unique":
		p.flat, p.hasString = true, k == reflect.String
	case k == reflect.Struct:
		for f := range t.Fields() {
			inner := memoryPlan(f.Type, outer)
			if inner == nil {
				return nil
			}
			p.addMember(inner, f.Offset)
		}
		p.kind, p.flat = kindStruct, len(p.members) == 0
	case k == reflect.Pointer && t.Elem().PkgPath() == "math/big", k == reflect.Slice, k == reflect.Array, k == reflect.Map:
		if p.elem = memoryPlan(t.Elem(), outer); p.elem == nil {
			return nil
		}
		switch k {
		case reflect.Pointer:
			p.kind = kindPointer
		case reflect.Slice:
			p.kind = kindSlice
		case reflect.Array:
			p.kind, p.flat, p.hasString = kindArray, p.elem.flat, p.elem.hasString
		default:
			if p.kind, p.key = kindMap, memoryPlan(t.Key(), outer); p.key == nil || !p.key.flat {
				return nil
			}
		}
	default:
		return nil
	}
	return p
}
