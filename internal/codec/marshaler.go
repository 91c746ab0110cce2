package codec

import (
	"bytes"
	"database/sql/driver"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
)

// scanner is sql.Scanner.
type scanner interface{ Scan(src any) error }

// form is a set of the ways in which a type's methods convert it.
type form uint8

// The forms, from the most to the least preferred.
const (
	formStream form = 1 << iota
	formMsgpack
	formText
	formSQL
	formBinary
	formJSON // only for JSON columns, and for a struct that has no other way to be stored
)

// methods is the part of a plan for a type that has marshalling methods.
type methods struct {
	reads  form
	writes form  // only forms that it also reads
	plain  *plan // the type without its methods, if a payload can hold that
	memory *plan // for copying all its fields, exported or not; nil if only its methods can copy it

	faithful bool // what it writes need not be read back
}

func formIf[I any](t reflect.Type, f form) form {
	if reflect.PointerTo(t).Implements(reflect.TypeFor[I]()) {
		return f
	}
	return 0
}

func readForms(t reflect.Type) form {
	return formIf[msgpack.CustomDecoder](t, formStream) | formIf[msgpack.Unmarshaler](t, formMsgpack) |
		formIf[encoding.TextUnmarshaler](t, formText) | formIf[scanner](t, formSQL) |
		formIf[encoding.BinaryUnmarshaler](t, formBinary) | formIf[json.Unmarshaler](t, formJSON)
}

func writeForms(t reflect.Type) form {
	return formIf[msgpack.CustomEncoder](t, formStream) | formIf[msgpack.Marshaler](t, formMsgpack) |
		formIf[encoding.TextMarshaler](t, formText) | formIf[driver.Valuer](t, formSQL) |
		formIf[encoding.BinaryMarshaler](t, formBinary) | formIf[json.Marshaler](t, formJSON)
}

// ownForms returns the forms of t, without those that an embedded type gives it
// beside other fields, since those methods would drop the other fields.
func ownForms(t reflect.Type, formsOf func(reflect.Type) form) form {
	forms := formsOf(t)
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for f := range t.Fields() {
			if f.Anonymous {
				forms &^= formsOf(pointee(f.Type))
			}
		}
	}
	return forms
}

// storageForms returns the forms in which t is read from a payload.
func storageForms(t reflect.Type) form {
	forms := ownForms(t, readForms)
	if forms == formJSON && isOpaque(t) && !isTime(t) {
		return forms
	}
	return forms &^ formJSON
}

// hasMethods reports whether t is read by its own methods.
func hasMethods(t reflect.Type) bool {
	return storageForms(t) != 0 && t != reflect.TypeFor[time.Time]()
}

func (pl *planner) byMethods(p *plan) error {
	c := &methods{reads: storageForms(p.typ), writes: ownForms(p.typ, writeForms), memory: memoryPlan(p.typ, nil)}
	c.faithful = isKnownFaithful(p.typ)
	paired := c.reads
	if paired&(formStream|formMsgpack) != 0 {
		paired |= formStream | formMsgpack
	}
	c.writes &= paired
	p.kind, p.methods = kindMarshaler, c
	if c.memory != nil {
		p.flat, p.hasString = c.memory.flat, c.memory.hasString
	}

	// If the type cannot be planned by its structure, drop the unfinished plans of that attempt.
	before := maps.Clone(pl.plans)
	if c.plain = (&plan{typ: p.typ, size: p.size}); pl.byKind(c.plain) != nil {
		c.plain, pl.plans = nil, before
	}
	if c.memory == nil && c.writes == 0 {
		hidden := func(f reflect.StructField) bool {
			_, cached := FieldName(f)
			return !cached || !f.IsExported()
		}
		if c.plain == nil || c.plain.kind == kindStruct && slices.ContainsFunc(slices.Collect(p.typ.Fields()), hidden) {
			return fmt.Errorf("%s cannot be copied: it has a method that reads it, and none that writes it", p.typ)
		}
		c.memory = c.plain
	}
	pl.opaque = pl.opaque || c.memory == nil
	return nil
}

// catchPanic turns a panic in a type's own method into an error.
func catchPanic(call func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("its method panicked: %v", r)
		}
	}()
	return call()
}

// marshaler writes a value by its type's methods, and fails unless they give it back.
func (e *encoder) marshaler(p *plan, at unsafe.Pointer, depth int) error {
	start := e.buf.Len()
	if err := e.byMethods(p, at, depth); err != nil || p.methods.faithful || p.methods.writes == 0 {
		return err
	}
	return catchPanic(func() error { return p.checkWritten(at, string(e.buf.Bytes()[start:])) })
}

func (e *encoder) byMethods(p *plan, at unsafe.Pointer, depth int) error {
	c := p.methods
	switch {
	case c.writes == 0 && c.plain == nil:
		return fmt.Errorf("%s has a method that reads it, and none that writes it", p.typ)
	case c.writes == 0:
		return e.withoutMethods(p, at, depth)
	case c.plain != nil && c.plain.isNil(at):
		return e.value(c.plain, at, depth)
	}
	return catchPanic(func() error { return e.marshal(c.writes, reflect.NewAt(p.typ, at).Interface(), depth) })
}

// withoutMethods writes a type that has only reading methods by its structure. If one
// of those methods would get the result and change it, it is wrapped as verbatim.
func (e *encoder) withoutMethods(p *plan, at unsafe.Pointer, depth int) error {
	start := e.buf.Len()
	if err := e.value(p.methods.plain, at, depth); err != nil {
		return err
	}
	written := e.buf.Bytes()[start:]
	d := newDecoder(unsafe.String(&written[0], len(written)))
	if p.methods.readsPlain(d.peek()) {
		return nil
	}
	d, back := newDecoder(string(written)), p.alloc()
	if d.marshaler(p, back, depth) == nil && reflect.DeepEqual(p.reflect(back).Interface(), p.reflect(at).Interface()) {
		return nil
	}
	e.buf.Truncate(start)
	return e.extension(verbatim, View(d.src))
}

func (e *encoder) marshal(forms form, v any, depth int) error {
	switch {
	case forms&(formStream|formMsgpack) != 0:
		var buf bytes.Buffer
		if err := msgpack.NewEncoder(&buf).SetSortMapKeys(true).Encode(v); err != nil {
			return err
		}
		return e.raw(buf.String(), depth)
	case forms&formSQL != 0:
		// Only this form can say NULL.
		value, err := v.(driver.Valuer).Value()
		if err != nil {
			return err
		}
		if value == nil || forms&formText == 0 {
			if value, err = driver.DefaultParameterConverter.ConvertValue(value); err != nil {
				return err
			}
			if b, ok := value.([]byte); ok {
				return e.bytes(b) // Here a nil slice means NULL.
			}
			return e.any(value, depth)
		}
		fallthrough
	case forms&formText != 0:
		text, err := v.(encoding.TextMarshaler).MarshalText()
		if err != nil {
			return err
		}
		return e.string(string(text))
	}
	var b []byte
	var err error
	if forms&formBinary != 0 {
		b, err = v.(encoding.BinaryMarshaler).MarshalBinary()
	} else {
		b, err = v.(json.Marshaler).MarshalJSON()
	}
	if err != nil {
		return err
	}
	return e.bytes(append([]byte{}, b...))
}

func (d *decoder) marshaler(p *plan, at unsafe.Pointer, depth int) error {
	c, t := p.methods, d.peek()
	switch {
	case c.plain != nil && t.class == extension && t.n == verbatim && depth < MaxDepth:
		inner := newDecoder(d.next().s)
		if err := inner.value(c.plain, at, depth+1); err != nil {
			return err
		}
	case c.plain != nil && c.readsPlain(t):
		if err := d.value(c.plain, at, depth); err != nil {
			return err
		}
	default:
		raw, err := d.skip(depth)
		if err != nil {
			return err
		}
		if err := p.unmarshal(at, t, raw); err != nil {
			return fmt.Errorf("%w: %w", p.mismatch(t), err)
		}
	}
	return d.checkCopy(p, at)
}

// checkCopy tries a round trip of a value that Clone will copy that way, since
// Clone cannot report an error.
func (d *decoder) checkCopy(p *plan, at unsafe.Pointer) error {
	if p.kind != kindMarshaler || p.methods.memory != nil || d.copying {
		return nil
	}
	copied, err := p.roundTrip(at)
	if err != nil {
		return err
	}
	return catchPanic(func() error { return p.checkSame(at, copied) })
}

// readsPlain reports whether a value that starts with t is decoded by the type's
// structure. Otherwise it is handed to the type's methods.
func (c *methods) readsPlain(t token) bool {
	k := c.plain.kind
	switch {
	case t.class == null && (k == kindSlice || k == kindBytes || k == kindMap):
		return true
	case c.reads&(formStream|formMsgpack) != 0:
		return false
	case t.class == null:
		return false
	case t.class >= list && c.memory == nil && c.writes&formSQL != 0:
		return false // its copies will come from Scan, and must equal it
	case t.class == list:
		return k == kindSlice || k == kindArray
	case t.class == dict:
		return k == kindMap || k == kindStruct && c.writes&formSQL == 0
	case t.class == str:
		return c.reads&(formText|formSQL) == 0
	case t.class == bin:
		return c.writes == 0 && (k == kindBytes || k == kindByteArray)
	}
	return k < kindString && c.writes&formSQL == 0 || k == kindTime
}

// unmarshal hands a value, which starts with the token t, to the type's methods.
func (p *plan) unmarshal(at unsafe.Pointer, t token, raw string) error {
	forms, v := p.methods.reads, reflect.NewAt(p.typ, at).Interface()
	// try makes one attempt, from the zero value, unless one has succeeded.
	err, tried := errors.New("none of its methods reads that"), false
	try := func(f form, call func() error) {
		if err == nil || forms&f == 0 {
			return
		}
		if tried {
			p.reflect(at).SetZero()
		}
		if failure := catchPanic(call); failure == nil || !tried {
			err, tried = failure, true
		}
	}
	scan := func(src any) { try(formSQL, func() error { return v.(scanner).Scan(src) }) }
	parse := func(text string) {
		try(formText, func() error { return v.(encoding.TextUnmarshaler).UnmarshalText([]byte(text)) })
	}

	switch {
	case forms&(formStream|formMsgpack) != 0:
		try(formStream, func() error {
			return v.(msgpack.CustomDecoder).DecodeMsgpack(msgpack.NewDecoder(strings.NewReader(raw)))
		})
		try(formMsgpack, func() error { return v.(msgpack.Unmarshaler).UnmarshalMsgpack([]byte(raw)) })
	case t.class == null:
		try(formSQL, func() error { return scanNull(v.(scanner)) })
	case t.class == bin:
		if p.methods.writes&formSQL == 0 {
			try(formBinary, func() error { return v.(encoding.BinaryUnmarshaler).UnmarshalBinary([]byte(t.s)) })
		}
		scan(t.scalar())
		try(formJSON, func() error { return v.(json.Unmarshaler).UnmarshalJSON([]byte(t.s)) })
	case t.class >= list:
		text, err := AppendJSON(nil, raw)
		if err != nil {
			return err
		}
		scan(text)
		scan(string(text))
		try(formJSON, func() error { return v.(json.Unmarshaler).UnmarshalJSON(text) })
	case t.class != extension:
		text := t.text()
		// A float32 is exact as text, and gains digits as a float64.
		if t.class != str && (t.class != float32Token || forms&formText == 0) {
			scan(t.scalar())
		}
		parse(text)
		if scan(text); err != nil {
			scan([]byte(text))
			parse(trimFraction(text))
			if classic, ok := classicInterval(text); ok && p.typ.Name() == "Interval" {
				scan(classic)
			}
		}
	}
	return err
}

// scanNull refuses a scanner that makes NULL a value, as a UUID makes it all zeros.
func scanNull(s scanner) error {
	if err := s.Scan(nil); err != nil {
		return err
	}
	if valuer, ok := s.(driver.Valuer); ok {
		if value, err := valuer.Value(); err == nil && value != nil {
			return errors.New("use a pointer")
		}
	}
	return nil
}

// roundTrip returns a copy of a value, made by writing and reading it.
func (p *plan) roundTrip(at unsafe.Pointer) (unsafe.Pointer, error) {
	e := newEncoder()
	if err := e.byMethods(p, at, 0); err != nil {
		return nil, err
	}
	d, copied := newDecoder(e.buf.String()), p.alloc()
	d.copying = true
	return copied, d.marshaler(p, copied, 0)
}
