package codec

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// value reads into the zero value at an address. It lies inside depth lists and maps.
func (d *decoder) value(p *plan, at unsafe.Pointer, depth int) error {
	if d.inJSON() && (p.fromJSON || depth == d.column.depth) {
		if done, err := d.fromJSON(p, at, depth); done {
			return err
		}
	}
	if p.kind >= kindJSON && p.kind <= kindNull || p.kind == kindMarshaler {
		return d.indirect(p, at, depth)
	}
	t := d.next()
	if p.kind < kindJSON {
		if !p.setScalar(at, t) {
			return p.mismatch(t)
		}
		return nil
	}
	switch {
	case t.class == null && (p.kind == kindSlice || p.kind == kindMap):
		return nil
	case t.class >= list && depth >= MaxDepth:
		return tooDeep()
	case t.class == dict && p.kind == kindStruct:
		return d.structFields(p, at, int(t.n), depth+1)
	case t.class == dict && p.kind == kindMap:
		return d.entries(p, at, int(t.n), depth+1)
	case t.class == list && p.kind == kindSlice:
		return d.slice(p, at, int(t.n), depth+1)
	case t.class == list && p.kind == kindArray && int(t.n) == p.typ.Len():
		return d.elements(p.elem, at, 0, int(t.n), depth+1)
	}
	return p.mismatch(t)
}

// indirect reads the kinds that take a value of any class.
func (d *decoder) indirect(p *plan, at unsafe.Pointer, depth int) (err error) {
	if p.kind == kindMarshaler {
		return d.marshaler(p, at, depth)
	}
	if p.kind != kindRaw && d.pos < len(d.src) && d.src[d.pos] == msgpcode.Nil {
		d.pos++
		return nil
	}
	switch p.kind {
	case kindAny:
		*(*any)(at), err = d.any(depth)
	case kindUnstored:
		if t := d.next(); t.class == damaged || t.n != 0 || t.s != "" {
			err = errUnstored
		}
	case kindOneof:
		err = d.oneof(p, at, depth)
	case kindPointer:
		target := p.elem.alloc()
		*(*unsafe.Pointer)(at) = target
		err = d.value(p.elem, target, depth)
	case kindNull:
		*p.valid(at) = true
		err = d.value(p.elem, at, depth)
	case kindRaw:
		*(*string)(at), err = d.skip(depth)
	case kindJSON:
		*(*[]byte)(at), err = d.rawMessage(depth)
	}
	return err
}

// valid returns the Valid field of a sql.Null, which follows its value unpadded.
func (p *plan) valid(at unsafe.Pointer) *bool { return (*bool)(unsafe.Add(at, p.elem.size)) }

func (p *plan) mismatch(t token) error { return fmt.Errorf("%s cannot hold %s", p.typ, t) }

func (d *decoder) peek() token {
	ahead := *d
	return ahead.next()
}

// rawMessage reads any value as JSON. A bin is the JSON that Encode was given.
func (d *decoder) rawMessage(depth int) ([]byte, error) {
	if t := d.peek(); t.class == bin && (t.s == "" || json.Valid(View(t.s))) {
		return []byte(d.next().s), nil
	}
	return d.json(nil, depth, false)
}

func (d *decoder) slice(p *plan, at unsafe.Pointer, n, depth int) error {
	v, s := p.reflect(at), (*sliceHeader)(at)
	if n == 0 {
		v.Set(reflect.MakeSlice(p.typ, 0, 0))
	}
	// A corrupt length must not cause a large allocation, so the slice grows only as
	// its elements are decoded.
	for step := d.preallocLimit(p.elem.size); s.len < n; step *= 2 {
		from, to := s.len, min(n, s.len+step)
		if from == 0 {
			v.Grow(to)
		} else {
			longer := reflect.MakeSlice(p.typ, to, to)
			reflect.Copy(longer, v)
			v.Set(longer)
		}
		s.len, s.cap = to, to
		if err := d.elements(p.elem, s.data, from, to, depth); err != nil {
			return err
		}
	}
	return nil
}

// preallocLimit returns how many elements of a size may be allocated before any is read.
func (d *decoder) preallocLimit(size uintptr) int {
	const upfront = 256 << 10
	return min(upfront, 64*(len(d.src)-d.pos))/max(1, int(size)) + 1
}

func (d *decoder) elements(elem *plan, first unsafe.Pointer, from, to, depth int) error {
	for i := from; i < to; i++ {
		var err error
		switch {
		case elem.kind == kindStruct && !elem.fromJSON && depth < MaxDepth && d.atFixedMap():
			// Fast path for a list of rows: read the map header without making a token.
			d.pos++
			err = d.structFields(elem, elem.index(first, i), int(d.src[d.pos-1]&msgpcode.FixedMapMask), depth+1)
		case depth == 1:
			err = d.row(elem, elem.index(first, i), depth)
		default:
			err = d.value(elem, elem.index(first, i), depth)
		}
		if err != nil {
			return errorAtIndex(i, err)
		}
	}
	return nil
}

func (d *decoder) entries(p *plan, at unsafe.Pointer, n, depth int) (err error) {
	if p.isObject() {
		*(*map[string]any)(at), err = d.object(n, depth)
		return err
	}
	m := reflect.MakeMapWithSize(p.typ, min(n, d.preallocLimit(p.key.size+p.elem.size)))
	p.reflect(at).Set(m)
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for ; n > 0; n-- {
		key.SetZero()
		elem.SetZero()
		notes := 0
		if p.key.kind == kindString {
			notes = d.enterColumn(n, depth)
		}
		column := d.column
		d.column = jsonColumn{} // A key is never read as JSON text.
		if err := d.value(p.key, key.Addr().UnsafePointer(), depth); err != nil {
			return errorAt("[key]", err)
		}
		d.column = column
		if err := d.value(p.elem, elem.Addr().UnsafePointer(), depth); err != nil {
			return errorAtIndex(key, err)
		}
		n -= d.leaveColumn(notes)
		m.SetMapIndex(key, elem)
	}
	return nil
}

// isObject reports whether a map has the memory layout of a map[string]any.
func (p *plan) isObject() bool { return p.key.kind == kindString && p.elem.kind == kindAny }

func (d *decoder) any(depth int) (any, error) {
	t := d.next()
	switch {
	case t.class == damaged || t.class == extension:
		return nil, fmt.Errorf("an interface cannot hold %s", t)
	case t.class < list:
		return t.scalar(), nil
	case depth >= MaxDepth:
		return nil, tooDeep()
	case t.class == dict:
		return d.object(int(t.n), depth+1)
	}
	items := make([]any, 0, min(int(t.n), d.preallocLimit(unsafe.Sizeof(any(nil)))))
	for i := range t.n {
		item, err := d.any(depth + 1)
		if err != nil {
			return nil, errorAtIndex(i, err)
		}
		items = append(items, item)
	}
	return items, nil
}

func (d *decoder) object(n, depth int) (map[string]any, error) {
	m := make(map[string]any, min(n, d.preallocLimit(objectSlot)))
	for ; n > 0; n-- {
		n -= d.leaveColumn(d.enterColumn(n, depth)) // An interface needs nothing from a note.
		key := d.next()
		if key.class <= null || key.class >= extension {
			return nil, fmt.Errorf("a map's key cannot be %s", key)
		}
		item, err := d.any(depth)
		if err != nil {
			return nil, errorAtIndex(key.text(), err)
		}
		m[key.text()] = item
	}
	return m, nil
}

// scalar returns the Go value that stands for the token in an interface.
func (t token) scalar() any {
	switch t.class {
	case boolean:
		return t.n == 1
	case positive, negative:
		if t.class == positive && t.n > math.MaxInt64 {
			return t.n
		}
		return int64(t.n)
	case float32Token, float64Token:
		return t.float()
	case str:
		return t.s
	case bin:
		return []byte(t.s)
	case timestamp:
		return t.time()
	}
	return nil
}
