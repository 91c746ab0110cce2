package envelope

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// value reads into the zero value at an address. It lies inside depth lists and maps.
func (d *decoder) value(p *plan, at unsafe.Pointer, depth int) error {
	if p.kind >= kindJSON && p.kind <= kindNull || p.kind == kindCustom {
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
		return d.record(p, at, int(t.n), depth+1)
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
	if p.kind == kindCustom {
		return d.custom(p, at, depth)
	}
	if p.kind != kindRaw && d.pos < len(d.src) && d.src[d.pos] == msgpcode.Nil {
		d.pos++
		return nil
	}
	switch p.kind {
	case kindAny:
		*(*any)(at), err = d.any(depth)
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
	if t := d.peek(); t.class == bin && (t.s == "" || json.Valid(view(t.s))) {
		return []byte(d.next().s), nil
	}
	return d.json(nil, depth)
}

func (d *decoder) slice(p *plan, at unsafe.Pointer, n, depth int) error {
	v, s := p.reflect(at), (*sliceHeader)(at)
	if n == 0 {
		v.Set(reflect.MakeSlice(p.typ, 0, 0))
	}
	// Memory is taken in steps, each earned by the elements before it.
	for step := d.affordable(p.elem.size); s.len < n; step *= 2 {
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

// affordable returns how many elements of a size may be allocated before any is read.
func (d *decoder) affordable(size uintptr) int {
	const upfront = 256 << 10
	return min(upfront, 64*(len(d.src)-d.pos))/max(1, int(size)) + 1
}

func (d *decoder) elements(elem *plan, first unsafe.Pointer, from, to, depth int) error {
	for i := from; i < to; i++ {
		if err := d.value(elem, elem.index(first, i), depth); err != nil {
			return withinIndex(i, err)
		}
	}
	return nil
}

func (d *decoder) entries(p *plan, at unsafe.Pointer, n, depth int) (err error) {
	if p.isObject() {
		*(*map[string]any)(at), err = d.object(n, depth)
		return err
	}
	m := reflect.MakeMapWithSize(p.typ, min(n, d.affordable(p.key.size+p.elem.size)))
	p.reflect(at).Set(m)
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for range n {
		key.SetZero()
		elem.SetZero()
		if err := d.value(p.key, key.Addr().UnsafePointer(), depth); err != nil {
			return within("[key]", err)
		}
		if err := d.value(p.elem, elem.Addr().UnsafePointer(), depth); err != nil {
			return withinIndex(key, err)
		}
		m.SetMapIndex(key, elem)
	}
	return nil
}

// isObject reports whether a map has the memory layout of a map[string]any.
func (p *plan) isObject() bool { return p.key.kind == kindString && p.elem.kind == kindAny }

// slot is one entry of a map that was read into a struct.
type slot struct {
	key   string // as msgpack
	field *field // nil if the struct has no such field
}

// record reads a map of n entries into a struct. It expects the keys of the
// last one, in the same order, so that it need not fold and look up names.
func (d *decoder) record(p *plan, at unsafe.Pointer, n, depth int) error {
	known := p.layout.Load()
	if known == nil || len(*known) != n {
		return d.learn(p, at, nil, n, depth)
	}
	for i, s := range *known {
		if !strings.HasPrefix(d.src[d.pos:], s.key) {
			return d.learn(p, at, (*known)[:i], n, depth)
		}
		d.pos += len(s.key)
		if f := s.field; f != nil && f.plan.kind < kindJSON && f.via == nil {
			if t := d.next(); !f.plan.setScalar(unsafe.Add(at, f.offset), t) {
				return within("."+f.name, f.plan.mismatch(t))
			}
		} else if err := d.field(f, at, depth); err != nil {
			return err
		}
	}
	return nil
}

// learn reads by name the entries that follow those read, and remembers the
// layout if it fills the struct.
func (d *decoder) learn(p *plan, at unsafe.Pointer, read []slot, n, depth int) error {
	const maxSlots, maxKey = 2048, 256
	remember := n <= maxSlots
	slots := slices.Clip(read)
	found := make(map[*field]bool, len(p.fields))
	for _, s := range read {
		found[s.field] = true
	}
	for range n - len(read) {
		name := d.peek()
		key, err := d.skip(depth)
		if err != nil {
			return err
		}
		var f *field
		if i, ok := p.byName[Fold(name.s)]; ok && name.class == str {
			if f = &p.fields[i]; found[f] {
				return within("."+f.name, errors.New("two names in the value match it"))
			}
			found[f] = true
		}
		if err := d.field(f, at, depth); err != nil {
			return err
		}
		if remember = remember && len(key) <= maxKey; remember {
			slots = append(slots, slot{strings.Clone(key), f})
		}
	}
	for i := range p.fields {
		// An embedded pointer stays nil if none of its fields came.
		if f := &p.fields[i]; !found[f] && !f.optional && f.at(at, false) != nil {
			return within("."+f.name, errors.New("it is missing"))
		}
	}
	if remember {
		p.layout.Store(&slots)
	}
	return nil
}

func (d *decoder) field(f *field, base unsafe.Pointer, depth int) error {
	if f == nil {
		_, err := d.skip(depth)
		return err
	}
	if err := d.value(f.plan, f.at(base, true), depth); err != nil {
		return within("."+f.name, err)
	}
	return nil
}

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
	items := make([]any, 0, min(int(t.n), d.affordable(unsafe.Sizeof(any(nil)))))
	for i := range t.n {
		item, err := d.any(depth + 1)
		if err != nil {
			return nil, withinIndex(i, err)
		}
		items = append(items, item)
	}
	return items, nil
}

func (d *decoder) object(n, depth int) (map[string]any, error) {
	m := make(map[string]any, min(n, d.affordable(objectSlot)))
	for range n {
		key := d.next()
		if key.class <= null || key.class >= extension {
			return nil, fmt.Errorf("a map's key cannot be %s", key)
		}
		item, err := d.any(depth)
		if err != nil {
			return nil, withinIndex(key.text(), err)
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
	case single, double:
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
