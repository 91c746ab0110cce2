package pgsql

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tinylib/msgp/msgp"

	"github.com/everwarm/everwarm/internal/codec"
)

// encoder turns values, as Postgres prints them under settings, into msgpack.
// Its methods append to out; depth counts the lists and maps around a value.
type encoder struct {
	out        []byte
	moneyScale int
}

func (e *encoder) row(columns []column, values [][]byte, depth int) error {
	e.out = msgp.AppendMapHeader(e.out, uint32(len(columns)))
	for i, c := range columns {
		e.out = msgp.AppendString(e.out, c.name)
		if err := e.value(c.typ, values[i], depth+1); err != nil {
			return fmt.Errorf("column %q: %w", c.name, err)
		}
		if len(e.out) > codec.MaxValue {
			return errTooLarge
		}
	}
	return nil
}

var (
	errTooLarge = fmt.Errorf("%w: it takes more than %d MB", codec.ErrLimit, codec.MaxValue>>20)
	errTooDeep  = fmt.Errorf("%w: it is nested more than %d deep", codec.ErrLimit, codec.MaxDepth)
)

func (e *encoder) value(t *sqlType, text []byte, depth int) error {
	if text == nil {
		e.out = msgp.AppendNil(e.out)
		return nil
	}
	if t.element != nil {
		// Bounds such as [0:2]= may come first.
		_, err := e.array(t.element, text[bytes.IndexByte(text, '{'):], depth)
		return err
	}
	switch t.oid {
	case pgtype.BoolOID:
		e.out = msgp.AppendBool(e.out, text[0] == 't')
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		n, err := strconv.ParseInt(string(text), 10, 64)
		e.out = msgp.AppendInt64(e.out, n)
		return err
	case pgtype.Float4OID, pgtype.Float8OID:
		f, err := strconv.ParseFloat(string(text), 64)
		e.out = msgp.AppendFloat64(e.out, f)
		return err
	case pgtype.ByteaOID:
		var err error
		digits := text[len(`\x`):]
		e.out, err = hex.AppendDecode(msgp.AppendBytesHeader(e.out, uint32(len(digits)/2)), digits)
		return err
	case pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		if bytes.HasSuffix(text, []byte("infinity")) {
			e.out = msgp.AppendStringFromBytes(e.out, text)
		} else {
			e.out = msgp.AppendTimeExt(e.out, parseTime(text))
		}
	case pgtype.JSONOID, pgtype.JSONBOID:
		_, err := e.json(text, depth)
		return err
	case moneyOID:
		e.out = msgp.AppendStringFromBytes(e.out, moneyDecimal(text, e.moneyScale))
	default:
		e.out = msgp.AppendStringFromBytes(e.out, text)
	}
	return nil
}

const moneyOID = 790

// array encodes the array that starts text, and returns what follows it.
func (e *encoder) array(element *sqlType, text []byte, depth int) (rest []byte, err error) {
	if depth >= codec.MaxDepth {
		return nil, errTooDeep
	}
	start, count, ends := len(e.out), uint32(0), element.delimiter+"}"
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
	e.insertHeader(start, msgp.AppendArrayHeader, count)
	return text[1:], nil
}

// insertHeader puts the header of a list or map before its items, once they are counted.
func (e *encoder) insertHeader(start int, appendHeader func([]byte, uint32) []byte, count uint32) {
	e.out = slices.Insert(e.out, start, appendHeader(nil, count)...)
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
