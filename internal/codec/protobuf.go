package codec

import (
	"errors"
	"reflect"
	"unsafe"
)

// Generated protobuf messages are stored by their fields, as other structs are.
// This file reaches them by reflection, so that a reader links no protobuf code.

// isProtobufState reports whether a field of t is bookkeeping that protoc generated.
func isProtobufState(t reflect.Type, f reflect.StructField) bool {
	switch f.Name {
	case "state", "sizeCache", "unknownFields", "XXX_sizecache", "XXX_unrecognized", "XXX_NoUnkeyedLiteral":
		return reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ ProtoMessage() }]())
	}
	return false
}

// hasNoExtensions reports whether a field is a message's map of extensions, and is
// empty. Extensions are data, but protobuf also makes the map when it has none.
func hasNoExtensions(f *field, at unsafe.Pointer) bool {
	return f.name == "extensionFields" && f.plan.typ.Kind() == reflect.Map && f.plan.reflect(at).Len() == 0
}

func isOneof(f reflect.StructField) bool {
	return f.Tag.Get("protobuf_oneof") != "" && f.Type.Kind() == reflect.Interface
}

// oneof plans the interface t of a message's oneof. It holds a pointer to a struct
// of one field, and is stored as that struct, so the field's name tells which.
func (pl *planner) oneof(message, t reflect.Type) (*plan, error) {
	if p, ok := pl.plans[t]; ok {
		return p, nil
	}
	p := &plan{kind: kindOneof, typ: t, size: t.Size()}
	pl.plans[t] = p
	var wrappers []any
	err := catchPanic(func() error {
		info := reflect.New(message).MethodByName("ProtoReflect").Call(nil)[0].MethodByName("Type").Call(nil)[0]
		wrappers = info.Elem().Elem().FieldByName("OneofWrappers").Interface().([]any)
		return nil
	})
	if err != nil {
		return nil, errors.New("this oneof does not list its types; generate it with google.golang.org/protobuf")
	}
	for _, wrapper := range wrappers {
		if wrapper := reflect.TypeOf(wrapper); wrapper.Implements(t) {
			variant, err := pl.plan(wrapper)
			if err != nil {
				return nil, err
			}
			p.variants = append(p.variants, variant)
		}
	}
	return p, nil
}

// variant returns the plan of the pointer that a oneof holds, and the address of
// a copy of that pointer. The plan is nil if the oneof is not set.
func (p *plan) variant(at unsafe.Pointer) (*plan, unsafe.Pointer) {
	if held := p.reflect(at).Elem(); held.IsValid() {
		for _, v := range p.variants {
			if v.typ == held.Type() {
				return v, unsafe.Pointer(new(held.UnsafePointer()))
			}
		}
	}
	return nil, nil
}

func (e *encoder) oneof(p *plan, at unsafe.Pointer, depth int) error {
	if variant, pointer := p.variant(at); variant != nil {
		return e.present(p, variant, pointer, depth)
	}
	if !p.reflect(at).IsNil() {
		return errors.New("it holds a type that was not generated for it")
	}
	return e.out.EncodeNil()
}

func (d *decoder) oneof(p *plan, at unsafe.Pointer, depth int) error {
	ahead := *d
	t, key := ahead.next(), ahead.next()
	for _, variant := range p.variants {
		if t.class == dict && t.n == 1 && variant.elem.byName[Fold(key.s)] != nil {
			pointer := variant.alloc()
			err := d.value(variant, pointer, depth)
			p.reflect(at).Set(variant.reflect(pointer))
			return err
		}
	}
	return p.mismatch(t)
}
