package codec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"time"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A json or jsonb column is stored as ordinary msgpack maps, lists and scalars, which
// are quick to read in any language. To rebuild its text, the row has one more entry
// just before it: the column's name as a bin, and a JSONNote.

// JSONNote is what msgpack cannot say about a JSON column. It is stored as nil if
// it is zero, and else as a list: Dimensions, Compact, and each Literal's two fields.
type JSONNote struct {
	Dimensions int       // of the SQL array that holds the documents, if any
	Compact    bool      // the text has no space after a comma or a colon, as jsonb has
	Literals   []Literal // in the order of their offsets
}

// Literal is the text of a scalar that would print otherwise, such as 1.50, a number
// too long for a float64, or a document that is null and not an SQL NULL.
type Literal struct {
	Offset int // of the scalar's msgpack, from the start of the column's
	Text   string
}

// Encode writes the entry that goes before the column of the given name.
func (n JSONNote) Encode(out *msgpack.Encoder, column string) error {
	if n.Dimensions == 0 && !n.Compact && len(n.Literals) == 0 {
		return cmp.Or(out.EncodeBytes([]byte(column)), out.EncodeNil())
	}
	err := cmp.Or(out.EncodeBytes([]byte(column)), out.EncodeArrayLen(2+2*len(n.Literals)),
		out.EncodeInt(int64(n.Dimensions)), out.EncodeBool(n.Compact))
	for _, l := range n.Literals {
		err = cmp.Or(err, out.EncodeInt(int64(l.Offset)), out.EncodeString(l.Text))
	}
	return err
}

// jsonColumn is a decoder's view of a JSONNote. It is zero outside a JSON column.
type jsonColumn struct {
	depth    int // of the documents; at least 1, since they lie in a row
	start    int // the position of the column's value
	spaced   bool
	literals string // as msgpack, without those that the decoder has passed
}

func (d *decoder) inJSON() bool { return d.column.depth > 0 }

// enterColumn reads a JSONNote, if the first of the n entries left in a map is one,
// and returns how many entries it read: 1 or 0. The caller reads the next entry,
// and then passes that number to leaveColumn.
func (d *decoder) enterColumn(n, depth int) int {
	const deepestRow = 2
	if n < 2 || depth > deepestRow || d.pos >= len(d.src) || d.src[d.pos] != msgpcode.Bin8 {
		return 0
	}
	return d.readNote(depth)
}

// leaveColumn ends what enterColumn began, and returns its argument.
func (d *decoder) leaveColumn(notes int) int {
	if notes > 0 {
		d.column = jsonColumn{}
	}
	return notes
}

func (d *decoder) readNote(depth int) int {
	ahead := *d
	name := ahead.next()
	raw, err := ahead.skip(depth)
	value := ahead
	if key := value.next(); err != nil || key.class != str || key.s != name.s {
		return 0
	}
	*d = ahead
	d.column = jsonColumn{depth: depth, start: value.pos, spaced: true}
	if note := newDecoder(raw); note.next().class == list {
		d.column.depth += int(min(note.next().n, MaxDepth))
		d.column.spaced = note.next().n == 0
		d.column.literals = raw[note.pos:]
	}
	return 1
}

// literal returns the text that the note gives for the next value, or "".
func (d *decoder) literal() string {
	for d.column.literals != "" {
		l := newDecoder(d.column.literals)
		pos, text := d.column.start+int(l.next().n), l.next().s
		if pos > d.pos {
			break
		}
		if pos == d.pos && json.Valid(View(text)) {
			return text
		}
		d.column.literals = d.column.literals[l.pos:]
	}
	return ""
}

// planJSON records whether pgx or encoding/json would hand the type the text of a JSON value.
func (p *plan) planJSON() {
	if p.typ != reflect.TypeFor[time.Time]() {
		p.jsonForms = ownForms(p.typ, readForms) & (formJSON | formSQL)
	}
	isBytes := p.typ.Kind() == reflect.Slice && p.typ.Elem().Kind() == reflect.Uint8
	p.fromJSON = p.jsonForms != 0 || isBytes || p.typ == reflect.TypeFor[json.Number]()
}

// fromJSON reads a value of a JSON column from its text, if pgx would, and reports whether it did.
func (d *decoder) fromJSON(p *plan, at unsafe.Pointer, depth int) (done bool, err error) {
	t, whole := d.peek(), depth == d.column.depth
	if depth < d.column.depth || whole && t.class == null && d.literal() == "" { // an SQL array, or an SQL NULL
		return false, nil
	}
	if p.kind == kindNull && whole {
		*p.valid(at) = true
		return true, d.value(p.elem, at, depth)
	}
	read := p.jsonReader(at, t, whole)
	if read == nil {
		return false, nil
	}
	text, err := d.json(nil, depth, d.column.spaced)
	if err != nil {
		return true, err
	}
	if err := catchPanic(func() error { return read(text) }); err != nil {
		return true, fmt.Errorf("%s cannot hold this JSON: %w", p.typ, err)
	}
	return true, d.checkCopy(p, at)
}

// jsonReader returns the function that fills a value from JSON that starts with t, or nil
// if the value is read from the msgpack. whole says that the JSON is an entire document.
func (p *plan) jsonReader(at unsafe.Pointer, t token, whole bool) func(text []byte) error {
	switch {
	case whole && p.kind == kindString && p.typ == reflect.TypeFor[string]():
		return func(text []byte) error {
			*(*string)(at) = string(text)
			return nil
		}
	case !p.fromJSON:
		return nil
	case p.kind == kindJSON, whole && p.typ == reflect.TypeFor[[]byte]():
		return func(text []byte) error {
			*(*[]byte)(at) = text
			return nil
		}
	}
	target, forms := reflect.NewAt(p.typ, at).Interface(), p.jsonForms
	switch {
	case forms&formSQL != 0 && whole:
		return func(text []byte) error { return target.(scanner).Scan(text) }
	case forms&formJSON != 0:
		return target.(json.Unmarshaler).UnmarshalJSON
	case p.kind == kindBytes, p.kind == kindNumber:
		return func(text []byte) error { return json.Unmarshal(text, target) }
	case p.kind == kindMarshaler && forms != 0 && t.class >= list && p.methods.reads&(formStream|formMsgpack) == 0 &&
		(p.methods.plain == nil || !p.methods.readsPlain(t)):
		return func(text []byte) error { return target.(scanner).Scan(text) }
	}
	return nil
}
