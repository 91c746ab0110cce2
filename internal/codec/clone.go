package codec

import (
	"maps"
	"reflect"
	"slices"
	"unsafe"
)

// unshare replaces all that the value at an address points to with copies.
func (p *plan) unshare(at unsafe.Pointer) {
	if p.flat || p.isNil(at) {
		return
	}
	switch p.kind {
	case kindBytes, kindJSON:
		*(*[]byte)(at) = slices.Clone(*(*[]byte)(at))
	case kindAny:
		*(*any)(at) = cloneAny(*(*any)(at))
	case kindPointer:
		target := reflect.New(p.elem.typ)
		target.Elem().Set(p.elem.reflect(*(*unsafe.Pointer)(at)))
		*(*unsafe.Pointer)(at) = target.UnsafePointer()
		p.elem.unshare(target.UnsafePointer())
	case kindStruct, kindNull:
		for _, m := range p.members {
			m.plan.unshare(unsafe.Add(at, m.offset))
		}
	case kindSlice, kindArray:
		if p.kind == kindSlice {
			p.reallocate(at)
		}
		if first, n := p.items(at); !p.elem.flat {
			for i := range n {
				p.elem.unshare(p.elem.index(first, i))
			}
		}
	case kindMap:
		p.unshareMap(at)
	case kindCustom:
		if p.custom.shape != nil {
			p.custom.shape.unshare(at)
		} else if copied, err := p.recode(at); err == nil { // as it was when the value was decoded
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
	s.len = 0
	v := p.reflect(at)
	v.Grow(old.len)
	s.len = old.len
	reflect.Copy(v, p.reflect(unsafe.Pointer(&old)))
}

func (p *plan) unshareMap(at unsafe.Pointer) {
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
		p.elem.unshare(elem.Addr().UnsafePointer())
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

// shapeOf plans the memory of a type that has its own methods, inside the outer
// types, for copying and sizing only. It returns nil if a pointer in the type
// might lead to a cycle, or to something whose identity matters.
func shapeOf(t reflect.Type, outer []reflect.Type) *plan {
	if slices.Contains(outer, t) {
		return nil
	}
	outer = append(outer, t)
	p := &plan{typ: t, size: t.Size()}
	switch k := t.Kind(); {
	case k <= reflect.Complex128, k == reflect.String, isTime(t), t.PkgPath() == "unique":
		p.flat, p.pins = true, k == reflect.String
	case k == reflect.Struct:
		for f := range t.Fields() {
			inner := shapeOf(f.Type, outer)
			if inner == nil {
				return nil
			}
			p.hold(inner, f.Offset)
		}
		p.kind, p.flat = kindStruct, len(p.members) == 0
	case k == reflect.Pointer && t.Elem().PkgPath() == "math/big", k == reflect.Slice, k == reflect.Array, k == reflect.Map:
		if p.elem = shapeOf(t.Elem(), outer); p.elem == nil {
			return nil
		}
		switch k {
		case reflect.Pointer:
			p.kind = kindPointer
		case reflect.Slice:
			p.kind = kindSlice
		case reflect.Array:
			p.kind, p.flat, p.pins = kindArray, p.elem.flat, p.elem.pins
		default:
			if p.kind, p.key = kindMap, shapeOf(t.Key(), outer); p.key == nil || !p.key.flat {
				return nil
			}
		}
	default:
		return nil
	}
	return p
}
