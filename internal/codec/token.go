package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// class is a msgpack type.
type class uint8

const (
	damaged class = iota
	null
	boolean
	positive // an integer from zero up, however it was written
	negative
	float32Token
	float64Token
	str
	bin
	timestamp
	extension
	list
	dict
)

// The ids of msgpack extensions. The first is msgpack's own.
const (
	timestampID = 0xff
	// zonedTime is a timestamp of 12 bytes, then its offset in seconds as an int32.
	zonedTime     = 1
	zonedTimeSize = 16
	// verbatim wraps a value that must be read without its type's methods.
	verbatim = 2
	// jsonText starts the content of a verbatim that holds JSON text instead. No msgpack value starts with it, so
	// a reader that does not know it fails. It reads as a bin whose n is jsonText.
	jsonText = 0xc1
	// scannedColumn holds the index of a column for the caller of Rows.Add to scan. It is never stored.
	scannedColumn = 3
)

// token is a scalar, or the head of a list or a map.
type token struct {
	class class
	n     uint64 // the bits of a number or a boolean, the length of a list or a map, or an extension's id
	s     string // the content of a str, a bin or an extension
}

// decoder reads a payload from its start.
type decoder struct {
	src string
	pos int
	// elementBudget is how many more elements the headers of lists and maps may
	// declare. Each takes at least a byte, so it starts at the size of the payload.
	elementBudget int
	copying       bool                               // it reads what roundTrip wrote
	column        jsonColumn                         // the JSON column that it is inside, if any
	scan          func(column int, target any) error // set by Rows.Add
}

func newDecoder(payload string) decoder { return decoder{src: payload, elementBudget: len(payload)} }

// next reads a token, whose class is damaged if the bytes are not msgpack.
func (d *decoder) next() token {
	if d.pos >= len(d.src) {
		return token{}
	}
	code := d.src[d.pos]
	d.pos++
	switch {
	case code <= msgpcode.PosFixedNumHigh:
		return token{class: positive, n: uint64(code)}
	case code <= msgpcode.FixedMapHigh:
		return d.header(dict, uint64(code&msgpcode.FixedMapMask))
	case code <= msgpcode.FixedArrayHigh:
		return d.header(list, uint64(code&msgpcode.FixedArrayMask))
	case code <= msgpcode.FixedStrHigh:
		return d.content(str, uint64(code&msgpcode.FixedStrMask))
	case code >= msgpcode.NegFixedNumLow:
		return token{class: negative, n: uint64(int8(code))}
	case code == msgpcode.Nil:
		return token{class: null}
	case code == msgpcode.False, code == msgpcode.True:
		return token{class: boolean, n: uint64(code - msgpcode.False)}
	case code >= msgpcode.FixExt1 && code <= msgpcode.FixExt16:
		return d.extension(1 << (code - msgpcode.FixExt1))
	}
	return d.sizedToken(code)
}

// sizedToken reads a token whose code is followed by a big-endian number.
func (d *decoder) sizedToken(code byte) token {
	// The number's bytes, for each code from nil to map 32.
	const widths = "00001241244812481248000001242424"
	width := int(widths[code-msgpcode.Nil] - '0')
	rest := View(d.src[d.pos:])
	if width == 0 || width > len(rest) {
		return token{}
	}
	d.pos += width
	var n uint64
	unused := uint(64-8*width) % 64
	if len(rest) >= 8 {
		n = binary.BigEndian.Uint64(rest) >> unused
	} else {
		for _, b := range rest[:width] {
			n = n<<8 | uint64(b)
		}
	}
	switch {
	case code <= 0xc6:
		return d.content(bin, n)
	case code <= 0xc9:
		return d.extension(n)
	case code == 0xca:
		return token{class: float32Token, n: math.Float64bits(float64(math.Float32frombits(uint32(n))))}
	case code == 0xcb:
		return token{class: float64Token, n: n}
	case code <= 0xd3:
		if signed := int64(n<<unused) >> unused; code >= 0xd0 && signed < 0 {
			return token{class: negative, n: uint64(signed)}
		}
		return token{class: positive, n: n}
	case code <= 0xdb:
		return d.content(str, n)
	case code <= 0xdd:
		return d.header(list, n)
	}
	return d.header(dict, n)
}

func (d *decoder) header(c class, n uint64) token {
	if n > uint64(d.elementBudget) {
		return token{}
	}
	d.elementBudget -= int(n)
	return token{class: c, n: n}
}

func (d *decoder) content(c class, n uint64) token {
	rest := d.src[d.pos:]
	if n > uint64(len(rest)) {
		return token{}
	}
	d.pos += int(n)
	return token{class: c, s: rest[:n]}
}

func (d *decoder) extension(n uint64) token {
	t := d.content(extension, n+1)
	if t.class == damaged {
		return t
	}
	id, content := t.s[0], t.s[1:]
	if id == verbatim && content != "" && content[0] == jsonText {
		return token{class: bin, n: jsonText, s: content[1:]}
	}
	if id != timestampID && id != zonedTime {
		return token{class: extension, n: uint64(id), s: content}
	}
	t = token{class: timestamp, s: content}
	if _, nanos := t.instant(); nanos >= 1e9 || (id == zonedTime) != (n == zonedTimeSize) {
		return token{}
	}
	return t
}

// skip reads a whole value that lies inside depth others, and returns its bytes.
func (d *decoder) skip(depth int) (string, error) {
	start := d.pos
	t := d.next()
	switch t.class {
	case damaged:
		return "", d.damage()
	case list, dict:
		if depth >= MaxDepth {
			return "", tooDeep()
		}
		if t.class == dict {
			t.n *= 2
		}
		for range t.n {
			if _, err := d.skip(depth + 1); err != nil {
				return "", err
			}
		}
	}
	return d.src[start:d.pos], nil
}

// validate checks that raw is exactly one value, which can lie inside depth others.
func validate(raw string, depth int) error {
	d := newDecoder(raw)
	if _, err := d.skip(depth); err != nil {
		return err
	}
	if d.pos < len(raw) {
		return d.damage()
	}
	return nil
}

func (d *decoder) damage() error {
	return fmt.Errorf("%w: the payload is malformed near byte %d of %d", ErrDamaged, d.pos, len(d.src))
}

func tooDeep() error {
	return fmt.Errorf("%w: it is nested more than %d deep, or holds itself", ErrLimit, MaxDepth)
}

func (t token) float() float64 { return math.Float64frombits(t.n) }

func (t token) isNumber() bool { return t.class >= positive && t.class <= float64Token }

// text returns a scalar as Postgres would spell it, with a time in RFC 3339.
func (t token) text() string {
	switch t.class {
	case boolean:
		return strconv.FormatBool(t.n == 1)
	case positive:
		return strconv.FormatUint(t.n, 10)
	case negative:
		return strconv.FormatInt(int64(t.n), 10)
	case float32Token, float64Token:
		switch f := t.float(); {
		case math.IsInf(f, 1):
			return "Infinity"
		case math.IsInf(f, -1):
			return "-Infinity"
		case t.class == float32Token:
			return strconv.FormatFloat(f, 'f', -1, 32)
		default:
			return strconv.FormatFloat(f, 'f', -1, 64)
		}
	case timestamp:
		return t.time().Format(time.RFC3339Nano)
	}
	return t.s
}

// String names the token's type and not its value, which may be a secret.
func (t token) String() string {
	return [...]string{
		damaged: "damage", null: "NULL", boolean: "a boolean", positive: "this integer", negative: "this integer",
		float32Token: "this float", float64Token: "this float", str: "this text", bin: "these bytes", timestamp: "a time",
		extension: "a msgpack extension", list: "this list", dict: "a map",
	}[t.class]
}
