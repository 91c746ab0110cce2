package codec

import (
	"math/bits"
	"reflect"
	"time"
	"unsafe"
)

// objectSlot is the size of one entry of a map[string]any.
const objectSlot = unsafe.Sizeof("") + unsafe.Sizeof(any(nil))

// sizer adds up the heap that a decoded value points to.
type sizer struct {
	bytes         int
	sharesPayload bool // a string may point into the payload
}

func (s *sizer) add(p *plan, at unsafe.Pointer) {
	s.sharesPayload = s.sharesPayload || p.hasString
	if p.flat || p.isNil(at) {
		return
	}
	switch p.kind {
	case kindBytes, kindJSON:
		s.bytes += allocation(cap(*(*[]byte)(at)))
	case kindAny:
		s.addAny(*(*any)(at))
	case kindOneof:
		if variant, pointer := p.variant(at); variant != nil {
			s.add(variant, pointer)
		}
	case kindPointer:
		s.bytes += allocation(int(p.elem.size))
		s.add(p.elem, *(*unsafe.Pointer)(at))
	case kindStruct, kindNull:
		for _, m := range p.members {
			s.add(m.plan, unsafe.Add(at, m.offset))
		}
	case kindSlice, kindArray:
		if p.kind == kindSlice {
			s.bytes += allocation((*sliceHeader)(at).cap * int(p.elem.size))
		}
		first, n := p.items(at)
		if p.elem.flat {
			n = min(n, 1)
		}
		for i := range n {
			s.add(p.elem, p.elem.index(first, i))
		}
	case kindMap:
		s.addMap(p, at)
	case kindMarshaler:
		if p.methods.memory != nil {
			s.add(p.methods.memory, at)
		} else if e := newEncoder(); e.marshaler(p, at, 0) == nil {
			// Its memory cannot be walked, so estimate it from the encoded size.
			s.bytes += 4 * e.buf.Len()
		}
	}
}

func (s *sizer) addMap(p *plan, at unsafe.Pointer) {
	if p.isObject() {
		s.addAny(*(*map[string]any)(at))
		return
	}
	m := p.reflect(at)
	s.sharesPayload = s.sharesPayload || p.key.hasString || p.elem.hasString
	slot, align := 0, 1
	for _, part := range [...]*plan{p.key, p.elem} {
		const largestInline = 128
		size, partAlign := int(part.size), part.typ.Align()
		if size > largestInline {
			s.bytes += m.Len() * allocation(size)
			size, partAlign = 8, 8
		}
		slot, align = slot+max(size, 1), max(align, partAlign)
	}
	s.bytes += mapSize(m.Len(), roundUp(slot, align))
	if !p.elem.flat {
		elem := reflect.New(p.elem.typ)
		for iter := m.MapRange(); iter.Next(); {
			elem.Elem().SetIterValue(iter)
			s.add(p.elem, elem.UnsafePointer())
		}
	}
}

// addAny counts what decoder.any returns, with the box that holds it.
func (s *sizer) addAny(v any) {
	switch v := v.(type) {
	case int64:
		if uint64(v) > 255 { // the runtime shares the boxes of smaller ones
			s.bytes += 8
		}
	case uint64, float64:
		s.bytes += 8
	case time.Time:
		s.bytes += int(unsafe.Sizeof(v))
	case string:
		s.bytes, s.sharesPayload = s.bytes+int(unsafe.Sizeof(v)), true
	case []byte:
		s.bytes += int(unsafe.Sizeof(v)) + allocation(cap(v))
	case []any:
		s.bytes += int(unsafe.Sizeof(v)) + allocation(cap(v)*int(unsafe.Sizeof(any(nil))))
		for _, item := range v {
			s.addAny(item)
		}
	case map[string]any:
		s.bytes, s.sharesPayload = s.bytes+mapSize(len(v), int(objectSlot)), true
		for _, item := range v {
			s.addAny(item)
		}
	}
}

// mapSize follows the runtime's maps: groups of 8 slots, each with a control
// byte, in tables of at most 1,024 slots that are kept under 7/8 full.
func mapSize(n, slot int) int {
	const header, table, group, tableSlots = 48, 40, 8, 1024
	switch {
	case n == 0:
		return header
	case n <= group:
		return header + allocation(group*(slot+1))
	}
	slots := 1 << bits.Len(uint(n*8/7-1))
	return header + max(1, slots/tableSlots)*(table+allocation(min(slots, tableSlots)*(slot+1)))
}

// allocation approximates the allocator's size classes, which step by about an eighth.
func allocation(n int) int {
	const page = 8 << 10
	if n <= 24 {
		return roundUp(n, 8)
	}
	if n > 4*page {
		return roundUp(n, page)
	}
	return roundUp(n, max(16, 1<<bits.Len(uint(n))/16))
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
