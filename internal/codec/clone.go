package codec

import (
	"maps"
	"reflect"
	"slices"
	"unsafe"
)

// deepCopy replaces all that the value at an address points to with copies.
func (p *plan) deepCopy(at unsafe.Pointer) {
	if p.flat || p.isNil(at) {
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
	case kindStruct, kindNull:
		for _, m := range p.members {
			m.plan.deepCopy(unsafe.Add(at, m.offset))
		}
	case kindSlice, kindArray:
		if p.kind == kindSlice {
			p.reallocate(at)
		}
		if first, n := p.items(at); !p.elem.flat {
			for i := range n {
				p.elem.deepCopy(p.elem.index(first, i))
			}
		}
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

// reallocate moves a slice's elements to new memory. Growing an emptied slice
// takes one allocation, where reflect.MakeSlice takes two.
func (p *plan) reallocate(at unsafe.Pointer) {
	s := (*sliceHeader)(at)
	old := *s
	if s.cap = 0; old.len == 0 {
		return
	}
	if p.elem.kind == kindString { // These are common in rows, and reflection would take three times as long.
		s.cap = old.len
		*(*[]string)(at) = slices.Clone(*(*[]string)(at))
		return
	}
	s.len = 0
	v := p.reflect(at)
	v.Grow(old.len)
	s.len = old.len
	reflect.Copy(v, p.reflect(unsafe.Pointer(&old)))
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
