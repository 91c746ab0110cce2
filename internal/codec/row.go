package codec

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// ScannedColumn returns the msgpack that stands for a column in Rows.Add.
func ScannedColumn(index int) []byte {
	return binary.BigEndian.AppendUint16([]byte{msgpcode.FixExt2, scannedColumn}, uint16(index))
}

// Rows builds a V from the rows of a query. V is the one row, or a slice of them.
type Rows[V any] struct {
	row  *plan
	many bool
}

// NewRows plans the conversion of V's rows. If many is set, V must be a slice.
func NewRows[V any](many bool) (Rows[V], error) {
	t := reflect.TypeFor[V]()
	if many {
		t = t.Elem()
	}
	p, err := newPlanner().plan(t)
	if err != nil {
		err = fmt.Errorf("%s cannot be cached: %w", t, err)
	}
	return Rows[V]{p, many}, err
}

// Empty returns a V that has no rows. As a slice it is not nil.
func (r Rows[V]) Empty() (value V) {
	if v := reflect.ValueOf(&value).Elem(); r.many {
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	}
	return value
}

// Add decodes a row into value, or appends it. Some of the row's values may be a ScannedColumn.
// It calls scan for each of those, with a pointer to the place that the column fills.
func (r Rows[V]) Add(value *V, row string, scan func(column int, target any) error) error {
	at := unsafe.Pointer(value)
	if r.many {
		list := reflect.ValueOf(value).Elem()
		list.Grow(1)
		list.SetLen(list.Len() + 1)
		at = list.Index(list.Len() - 1).Addr().UnsafePointer()
	}
	return decodeInto(r.row, at, row, scan)
}

// ColumnTypes returns the Go type that each column of a row fills. It is nil for a
// column that no field takes, and for every column if the row is taken as a whole.
func (r Rows[V]) ColumnTypes(columns []string) []reflect.Type {
	types, p := make([]reflect.Type, len(columns)), r.row
	if len(columns) == 1 && p.takesOneColumn() {
		return []reflect.Type{p.typ}
	}
	for p.kind == kindPointer {
		p = p.elem
	}
	if p.kind == kindMarshaler && p.methods.plain != nil && p.methods.readsPlain(token{class: dict}) {
		p = p.methods.plain
	}
	for i, name := range columns {
		if f, _ := p.lookup(name, false); f != nil && f.plan.kind != kindUnstored {
			types[i] = f.plan.typ
		}
	}
	return types
}

// CheckColumns fails with ErrSchema if the row is a struct, and no row with these columns can fill one of its fields.
func (r Rows[V]) CheckColumns(columns []string) error {
	p := r.row
	for p.kind == kindPointer {
		p = p.elem
	}
	for i := 0; p.kind == kindStruct && i < len(p.fields); i++ {
		f := &p.fields[i]
		fills := func(column string) bool {
			filled, _ := p.lookup(column, false)
			return filled == f
		}
		if !f.optional && len(f.via) == 0 && !slices.ContainsFunc(columns, fills) {
			return classify(errorAt("."+f.name, errMissing))
		}
	}
	return nil
}

// takesOneColumn reports whether a row of one column fills the type with that
// column's value. Structs and maps take the row itself.
func (p *plan) takesOneColumn() bool {
	switch p.kind {
	case kindPointer, kindNull:
		return p.elem.takesOneColumn()
	case kindStruct, kindMap, kindAny, kindRaw, kindJSON:
		return false
	case kindMarshaler:
		m := p.methods
		return m.reads&(formStream|formMsgpack) == 0 && p.typ.Kind() != reflect.Map && (m.plain == nil || !m.readsPlain(token{class: dict}))
	}
	return true
}

// row reads a value in a place where SQL puts a row: the whole payload, or an item
// of the list that is the whole payload.
func (d *decoder) row(p *plan, at unsafe.Pointer, depth int) error {
	if !d.atFixedMap() || !p.takesOneColumn() {
		return d.value(p, at, depth)
	}
	start := *d
	n := int(d.next().n)
	notes := d.enterColumn(n, depth+1)
	if n-notes != 1 {
		*d = start
		return d.value(p, at, depth)
	}
	name := d.next()
	err := d.columnValue(p, at, depth+1)
	if d.leaveColumn(notes); err != nil {
		return errorAt("."+name.s, err)
	}
	return nil
}

func (d *decoder) atFixedMap() bool { return d.pos < len(d.src) && msgpcode.IsFixedMap(d.src[d.pos]) }

// columnValue is value for a place that may hold a ScannedColumn.
func (d *decoder) columnValue(p *plan, at unsafe.Pointer, depth int) error {
	if d.scan == nil {
		return d.value(p, at, depth)
	}
	if t := d.peek(); t.class != extension || t.n != scannedColumn {
		return d.value(p, at, depth)
	}
	scan, index := d.scan, int(binary.BigEndian.Uint16(View(d.next().s)))
	return catchPanic(func() error { return scan(index, reflect.NewAt(p.typ, at).Interface()) })
}
