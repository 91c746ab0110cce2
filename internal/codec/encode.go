package codec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var errUnstored = errors.New(`it is not zero, and it is not stored, as it is unexported, hidden by another field or tagged json:"-"; ` +
	`tag it msgpack:"-" to leave it out, or export it under a name of its own, as in msgpack:"name"`)

// encoder walks a value by its plan, and hands each piece to msgpack.
type encoder struct {
	buf bytes.Buffer
	out *msgpack.Encoder // writes to buf
}

func newEncoder() *encoder {
	e := &encoder{}
	e.out = msgpack.NewEncoder(&e.buf).SetSortMapKeys(true)
	return e
}

// checkSize fails unless the payload can take n more bytes.
func (e *encoder) checkSize(n int) error {
	if n > MaxValue-e.buf.Len() {
		return fmt.Errorf("%w: it takes more than 16 MB", ErrLimit)
	}
	return nil
}

// value writes the value at an address. It lies inside depth lists and maps.
func (e *encoder) value(p *plan, at unsafe.Pointer, depth int) error {
	switch p.kind {
	case kindBool:
		return e.out.EncodeBool(*(*bool)(at))
	case kindInt, kindDuration:
		unused := 64 - 8*p.size
		return e.out.EncodeInt(int64(p.bits(at)<<unused) >> unused)
	case kindUint:
		return e.out.EncodeUint(p.bits(at))
	case kindFloat:
		if p.size == 4 {
			return e.out.EncodeFloat32(*(*float32)(at))
		}
		return e.out.EncodeFloat64(*(*float64)(at))
	case kindString, kindNumber:
		return e.string(*(*string)(at))
	case kindTime:
		return e.timeField(*(*time.Time)(at))
	case kindBytes:
		return e.bytes(*(*[]byte)(at))
	case kindByteArray:
		return e.bytes(unsafe.Slice((*byte)(at), p.size))
	case kindJSON:
		text := *(*[]byte)(at)
		if len(text) == 0 || len(text) > MaxValue {
			return e.bytes(text)
		}
		if !json.Valid(text) {
			return errors.New("a json.RawMessage is not valid JSON")
		}
		return e.extension(verbatim, append([]byte{jsonText}, text...))
	case kindRaw:
		return e.raw(cmp.Or(*(*string)(at), Nil), depth)
	case kindAny:
		return e.any(*(*any)(at), depth)
	case kindOneof:
		return e.oneof(p, at, depth)
	case kindMarshaler:
		return e.marshaler(p, at, depth)
	}
	switch {
	case p.isNil(at), p.kind == kindNull && !*p.valid(at):
		return e.out.EncodeNil()
	case p.kind == kindNull:
		return e.present(p, p.elem, at, depth)
	case p.kind == kindPointer:
		return e.present(p, p.elem, *(*unsafe.Pointer)(at), depth)
	case depth >= MaxDepth:
		return tooDeep()
	case p.kind == kindStruct:
		return e.structFields(p, at, depth+1)
	case p.kind == kindMap:
		return e.entries(p, at, depth+1)
	}
	return e.elements(p, at, depth+1)
}

// present writes the value inside a pointer or a valid sql.Null. If that value is
// written as nil, the outer one would come back as nil or not valid.
func (e *encoder) present(outer, p *plan, at unsafe.Pointer, depth int) error {
	start := e.buf.Len()
	err := e.value(p, at, depth)
	if err == nil && e.buf.Bytes()[start] == msgpcode.Nil {
		return fmt.Errorf("this %s holds a nil or NULL, and would come back as its zero value; use the zero value, or give it an empty one", outer.typ)
	}
	return err
}

func (p *plan) bits(at unsafe.Pointer) uint64 {
	switch p.size {
	case 8:
		return *(*uint64)(at)
	case 4:
		return uint64(*(*uint32)(at))
	case 2:
		return uint64(*(*uint16)(at))
	}
	return uint64(*(*uint8)(at))
}

// isNil reports whether the value is a nil pointer, map or slice, each of which
// starts with a pointer.
func (p *plan) isNil(at unsafe.Pointer) bool {
	switch p.kind {
	case kindPointer, kindMap, kindSlice, kindBytes, kindJSON:
		return *(*unsafe.Pointer)(at) == nil
	}
	return false
}

func (e *encoder) string(s string) error {
	if err := e.checkSize(len(s)); err != nil {
		return err
	}
	return e.out.EncodeString(s)
}

func (e *encoder) bytes(b []byte) error {
	if err := e.checkSize(len(b)); err != nil {
		return err
	}
	return e.out.EncodeBytes(b)
}

func (e *encoder) raw(raw string, depth int) error {
	if err := e.checkSize(len(raw)); err != nil {
		return err
	}
	if err := validate(raw, depth); errors.Is(err, ErrDamaged) {
		return errors.New("it is not exactly one msgpack value")
	} else if err != nil {
		return err
	}
	e.buf.WriteString(raw)
	return nil
}

// any writes the value in an interface. A payload does not name Go types, so only
// those that decoder.any returns are accepted, and the numbers that widen to them.
func (e *encoder) any(v any, depth int) error {
	switch v := v.(type) {
	case nil, bool, float32, float64:
		return e.out.Encode(v)
	case int, int8, int16, int32, int64:
		return e.out.EncodeInt(reflect.ValueOf(v).Int())
	case uint, uint8, uint16, uint32, uint64:
		return e.out.EncodeUint(reflect.ValueOf(v).Uint())
	case string:
		return e.string(v)
	case time.Time:
		return e.time(v)
	case []byte:
		if v != nil {
			return e.bytes(v)
		}
	case []any:
		if v != nil {
			return e.anyList(v, depth+1)
		}
	case map[string]any:
		if v != nil {
			return e.object(v, depth+1)
		}
	default:
		return fmt.Errorf("a %T inside an interface would come back as another type; give the place that type, "+
			"or put in it a bool, a number, a string, a time.Time, a []byte, a []any or a map[string]any", v)
	}
	return fmt.Errorf("a nil %T inside an interface would come back as a plain nil; put in it nil, or an empty one", v)
}

func (e *encoder) anyList(items []any, depth int) error {
	if depth > MaxDepth {
		return tooDeep()
	}
	if err := cmp.Or(e.checkSize(len(items)), e.out.EncodeArrayLen(len(items))); err != nil {
		return err
	}
	for i, item := range items {
		if err := e.any(item, depth); err != nil {
			return errorAtIndex(i, err)
		}
	}
	return nil
}

func (e *encoder) object(m map[string]any, depth int) error {
	if depth > MaxDepth {
		return tooDeep()
	}
	if err := cmp.Or(e.checkSize(2*len(m)), e.out.EncodeMapLen(len(m))); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if err := cmp.Or(e.string(key), e.any(m[key], depth)); err != nil {
			return errorAtIndex(key, err)
		}
	}
	return nil
}

// extension writes one of the msgpack extensions that this package defines.
func (e *encoder) extension(id int8, content []byte) error {
	err := e.out.EncodeExtHeader(id, len(content))
	e.buf.Write(content)
	return err
}

func (e *encoder) elements(p *plan, at unsafe.Pointer, depth int) error {
	first, n := p.items(at)
	if err := cmp.Or(e.checkSize(n), e.out.EncodeArrayLen(n)); err != nil {
		return err
	}
	for i := range n {
		if err := cmp.Or(e.value(p.elem, p.elem.index(first, i), depth), e.checkSize(0)); err != nil {
			return errorAtIndex(i, err)
		}
	}
	return nil
}

func (e *encoder) structFields(p *plan, at unsafe.Pointer, depth int) error {
	for i := range p.unstored {
		f := &p.unstored[i]
		if at := f.at(at, false); at != nil && !f.plan.reflect(at).IsZero() && !hasNoExtensions(f, at) {
			return errorAt("."+f.name, errUnstored)
		}
	}
	n := len(p.fields)
	for i := range p.fields {
		if p.fields[i].at(at, false) == nil {
			n--
		}
	}
	if err := cmp.Or(e.checkSize(n), e.out.EncodeMapLen(n)); err != nil {
		return err
	}
	for i := range p.fields {
		f := &p.fields[i]
		if at := f.at(at, false); at != nil {
			e.buf.WriteString(f.key)
			if err := e.value(f.plan, at, depth); err != nil {
				return errorAt("."+f.name, err)
			}
		}
	}
	return nil
}

// entries writes a map in the order of its keys: by value for integers, and by
// content for the rest.
func (e *encoder) entries(p *plan, at unsafe.Pointer, depth int) error {
	m := p.reflect(at)
	n := m.Len()
	if err := cmp.Or(e.checkSize(2*n), e.out.EncodeMapLen(n)); err != nil {
		return err
	}
	type entry struct {
		key      token
		from, to int // the key's place in keys
		elem     unsafe.Pointer
	}
	entries := make([]entry, n)
	key, elems := reflect.New(p.key.typ), reflect.MakeSlice(reflect.SliceOf(p.elem.typ), n, n)
	start := e.buf.Len()
	for i, iter := 0, m.MapRange(); iter.Next(); i++ {
		key.Elem().SetIterKey(iter)
		elems.Index(i).SetIterValue(iter)
		from := e.buf.Len() - start
		if err := e.value(p.key, key.UnsafePointer(), depth); err != nil {
			return errorAt("[key]", err)
		}
		entries[i] = entry{from: from, to: e.buf.Len() - start, elem: p.elem.index(elems.UnsafePointer(), i)}
	}
	keys := string(e.buf.Bytes()[start:])
	e.buf.Truncate(start)
	for i, en := range entries {
		d := newDecoder(keys[en.from:en.to])
		if entries[i].key = d.next(); entries[i].key.class >= list {
			return fmt.Errorf("the keys of %s are neither integers nor text", p.typ)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.key.class, a.key.class), cmp.Compare(a.key.n, b.key.n), cmp.Compare(a.key.s, b.key.s))
	})
	for i, en := range entries {
		if i > 0 && en.key == entries[i-1].key {
			return errorAtIndex(en.key.text(), errors.New("two keys are written alike"))
		}
		e.buf.WriteString(keys[en.from:en.to])
		if err := cmp.Or(e.value(p.elem, en.elem, depth), e.checkSize(0)); err != nil {
			return errorAtIndex(en.key.text(), err)
		}
	}
	return nil
}
