package pgsql

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/everwarm/everwarm/internal/codec"
)

// rowEncoder turns values, as Postgres prints them under settings, into msgpack.
// In its methods, depth counts the lists and maps around a value.
type rowEncoder struct {
	buf        bytes.Buffer
	out        *msgpack.Encoder // writes to buf
	moneyScale int
	literals   []codec.Literal // of the JSON column being written, with offsets in buf
}

func newRowEncoder(moneyScale int) *rowEncoder {
	e := &rowEncoder{moneyScale: moneyScale}
	e.out = msgpack.NewEncoder(&e.buf)
	return e
}

// row returns a row as a map from each column's name to its value. The next call overwrites it.
func (e *rowEncoder) row(columns []column, values [][]byte, depth int) ([]byte, error) {
	e.buf.Reset()
	e.literals = nil
	entries := len(columns)
	for _, c := range columns {
		if c.hasNote() {
			entries++
		}
	}
	if err := e.out.EncodeMapLen(entries); err != nil {
		return nil, err
	}
	for i, c := range columns {
		if err := e.column(i, c, values[i], depth+1); err != nil {
			return nil, fmt.Errorf("column %q: %w", c.name, err)
		}
		if e.buf.Len() > codec.MaxValue {
			return nil, errTooLarge
		}
	}
	return e.buf.Bytes(), nil
}

func (e *rowEncoder) column(index int, c column, text []byte, depth int) error {
	entry := e.buf.Len()
	if err := e.out.EncodeString(c.name); err != nil {
		return err
	}
	if c.scanned && (text != nil || c.scansNull) {
		e.buf.Write(codec.ScannedColumn(index))
		return nil
	}
	start := e.buf.Len()
	if err := e.value(c.typ, text, depth); err != nil || !c.hasNote() {
		return err
	}
	note := codec.JSONNote{Compact: c.typ.scalar().oid == pgtype.JSONOID, Literals: e.literals}
	if c.typ.element != nil && text != nil {
		items := text[bytes.IndexByte(text, '{'):]
		note.Dimensions = len(items) - len(bytes.TrimLeft(items, "{"))
	}
	for i := range note.Literals {
		note.Literals[i].Offset -= start
	}
	e.literals = nil
	return e.insert(entry, func() error { return note.Encode(e.out, c.name) })
}

const longestListHeader = 5

// list returns the msgpack list of n items that are already encoded.
func list(n int, items []byte) []byte {
	buf := bytes.NewBuffer(make([]byte, 0, longestListHeader+len(items)))
	_ = msgpack.NewEncoder(buf).EncodeArrayLen(n) // Writing to a bytes.Buffer cannot fail.
	return append(buf.Bytes(), items...)
}

var (
	errTooLarge = fmt.Errorf("%w: it takes more than %d MB", codec.ErrLimit, codec.MaxValue>>20)
	errTooDeep  = fmt.Errorf("%w: it is nested more than %d deep", codec.ErrLimit, codec.MaxDepth)
)

func (e *rowEncoder) value(t *sqlType, text []byte, depth int) error {
	if text == nil {
		return e.out.EncodeNil()
	}
	if t.element != nil {
		// Bounds such as [0:2]= may come first.
		_, err := e.array(t.element, text[bytes.IndexByte(text, '{'):], depth)
		return err
	}
	switch t.oid {
	case pgtype.BoolOID:
		return e.out.EncodeBool(text[0] == 't')
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		n, err := strconv.ParseInt(string(text), 10, 64)
		return cmp.Or(err, e.integer(n))
	case pgtype.Float4OID, pgtype.Float8OID:
		f, err := strconv.ParseFloat(string(text), 64)
		return cmp.Or(err, e.out.EncodeFloat64(f))
	case pgtype.ByteaOID:
		data, err := hex.AppendDecode([]byte{}, text[len(`\x`):])
		return cmp.Or(err, e.out.EncodeBytes(data))
	case pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		if !bytes.HasSuffix(text, []byte("infinity")) {
			return e.out.EncodeTime(parseTime(text))
		}
	case pgtype.JSONOID, pgtype.JSONBOID:
		if string(bytes.TrimSpace(text)) == "null" {
			e.keepLiteral("null")
		}
		_, err := e.json(text, depth)
		return err
	case moneyOID:
		return e.text(moneyDecimal(text, e.moneyScale))
	}
	return e.text(text)
}

// text writes a string without first copying it.
func (e *rowEncoder) text(text []byte) error {
	return e.out.EncodeString(unsafe.String(unsafe.SliceData(text), len(text)))
}

// integer writes the smallest signed type that holds n, so that other languages
// read a signed column as a signed number.
func (e *rowEncoder) integer(n int64) error {
	switch {
	case n <= math.MaxInt8:
		return e.out.EncodeInt(n)
	case n <= math.MaxInt16:
		return e.out.EncodeInt16(int16(n))
	case n <= math.MaxInt32:
		return e.out.EncodeInt32(int32(n))
	}
	return e.out.EncodeInt64(n)
}

const moneyOID = 790

// array encodes the array that starts text, and returns what follows it.
func (e *rowEncoder) array(element *sqlType, text []byte, depth int) (rest []byte, err error) {
	if depth >= codec.MaxDepth {
		return nil, errTooDeep
	}
	start, count, ends := e.buf.Len(), 0, element.delimiter+"}"
	for text = text[1:]; text[0] != '}'; count++ {
		if count > 0 {
			text = text[1:]
		}
		switch text[0] {
		case '{':
			text, err = e.array(element, text, depth+1)
		case '"':
			item := []byte{}
			for text = text[1:]; text[0] != '"'; text = text[1:] {
				if text[0] == '\\' {
					text = text[1:]
				}
				item = append(item, text[0])
			}
			text, err = text[1:], e.value(element, item, depth+1)
		default:
			end := bytes.IndexAny(text, ends)
			item := text[:end]
			if string(item) == "NULL" {
				item = nil
			}
			text, err = text[end:], e.value(element, item, depth+1)
		}
		if err != nil {
			return nil, err
		}
	}
	return text[1:], e.insertHeader(start, e.out.EncodeArrayLen, count)
}

// insertHeader puts the header of a list or map before its items, once they are counted.
func (e *rowEncoder) insertHeader(start int, encodeHeader func(int) error, count int) error {
	return e.insert(start, func() error { return encodeHeader(count) })
}

// insert moves what write appends to buf back to the position start.
func (e *rowEncoder) insert(start int, write func() error) error {
	end := e.buf.Len()
	err := write()
	b := e.buf.Bytes()
	inserted := append(make([]byte, 0, 80), b[end:]...)
	copy(b[start+len(inserted):], b[start:end])
	copy(b[start:], inserted)
	for i := len(e.literals) - 1; i >= 0 && e.literals[i].Offset >= start; i-- {
		e.literals[i].Offset += len(inserted)
	}
	return err
}

// parseTime reads "2006-01-02[ 15:04:05[.999999][+00]][ BC]". Unlike
// time.Parse, it takes years of more than four digits.
func parseTime(text []byte) time.Time {
	text, bc := bytes.CutSuffix(text, []byte(" BC"))
	text, fraction, _ := bytes.Cut(bytes.TrimSuffix(text, []byte("+00")), []byte("."))
	var fields [6]int
	at := 0
	for _, c := range text {
		if isDigit(c) {
			fields[at] = fields[at]*10 + int(c-'0')
		} else {
			at = min(at+1, len(fields)-1)
		}
	}
	nanos, unit := 0, int(time.Second)
	for _, c := range fraction {
		unit /= 10
		nanos += unit * int(c-'0')
	}
	if bc {
		fields[0] = 1 - fields[0]
	}
	return time.Date(fields[0], time.Month(fields[1]), fields[2], fields[3], fields[4], fields[5], nanos, time.UTC)
}

// moneyDecimal turns an amount in any locale, such as "($1,234.50)", into "-1234.50".
func moneyDecimal(text []byte, scale int) []byte {
	var decimal []byte
	if bytes.ContainsAny(text, "-−(") {
		decimal = append(decimal, '-')
	}
	for _, c := range text {
		if isDigit(c) {
			decimal = append(decimal, c)
		}
	}
	if scale == 0 {
		return decimal
	}
	return slices.Insert(decimal, len(decimal)-scale, '.')
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
