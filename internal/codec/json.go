package codec

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// AppendJSON appends a payload to dst as JSON. Fields keep their order and
// numbers their digits. Times become RFC 3339, bytes become base64, a json.RawMessage
// stays JSON, and NaN and the infinities become strings. It fails with ErrDamaged or ErrLimit,
// or with ErrSchema if a map's key is a list or a map.
func AppendJSON(dst []byte, payload string) ([]byte, error) {
	if err := validate(payload, 0); err != nil {
		return dst, err
	}
	d := newDecoder(payload)
	out, err := d.json(dst, 0, false)
	if err != nil {
		return dst, classify(err)
	}
	return out, nil
}

// json appends the next value as JSON. If spaced, a space follows each comma and colon.
func (d *decoder) json(dst []byte, depth int, spaced bool) (_ []byte, err error) {
	literal := d.literal()
	t := d.next()
	switch {
	case literal != "" && t.class > damaged && t.class < list:
		return append(dst, literal...), nil
	case t.class == extension && t.n == verbatim && depth < MaxDepth:
		inner := newDecoder(t.s)
		return inner.json(dst, depth+1, spaced)
	case t.class == bin && t.n == jsonText:
		buf := bytes.NewBuffer(dst)
		if json.Compact(buf, View(t.s)) != nil {
			return nil, d.damage()
		}
		return buf.Bytes(), nil
	case t.class == damaged:
		return nil, d.damage()
	case t.class == null:
		return append(dst, "null"...), nil
	case t.class == boolean, t.class == positive, t.class == negative,
		t.isNumber() && !math.IsNaN(t.float()) && !math.IsInf(t.float(), 0):
		return append(dst, t.text()...), nil
	case t.class < list:
		return t.appendQuoted(dst)
	case depth >= MaxDepth:
		return nil, tooDeep()
	}
	brackets := "[]"
	if t.class == dict {
		brackets = "{}"
	}
	comma, colon := ",", ":"
	if spaced {
		comma, colon = ", ", ": "
	}
	dst = append(dst, brackets[0])
	for left, first := int(t.n), true; left > 0; left, first = left-1, false {
		if !first {
			dst = append(dst, comma...)
		}
		notes := 0
		if t.class == dict {
			notes = d.enterColumn(left, depth+1)
			if dst, err = d.jsonKey(dst); err != nil {
				return nil, err
			}
			dst = append(dst, colon...)
		}
		if dst, err = d.json(dst, depth+1, spaced); err != nil {
			return nil, err
		}
		left -= d.leaveColumn(notes)
	}
	return append(dst, brackets[1]), nil
}

func (d *decoder) jsonKey(dst []byte) ([]byte, error) {
	if literal := d.literal(); strings.HasPrefix(literal, `"`) && d.peek().class == str {
		d.next()
		return append(dst, literal...), nil
	}
	return d.next().appendQuoted(dst)
}

// appendQuoted appends a scalar as a JSON string.
func (t token) appendQuoted(dst []byte) ([]byte, error) {
	switch t.class {
	case damaged, list, dict:
		return nil, fmt.Errorf("a key in JSON cannot be %s", t)
	case bin, extension:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), View(t.s)), '"'), nil
	}
	text := t.text()
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(append(append(dst, '"'), text...), '"'), nil
	}
	return appendEscaped(dst, text), nil
}

// appendEscaped appends a JSON string, a piece at a time, since the encoder has a buffer of its own.
func appendEscaped(dst []byte, text string) []byte {
	const pieceSize = 32 << 10
	var piece bytes.Buffer
	out := json.NewEncoder(&piece)
	out.SetEscapeHTML(false)
	dst = append(dst, '"')
	for text != "" {
		n := min(len(text), pieceSize)
		for n < len(text) && n < pieceSize+utf8.UTFMax && !utf8.RuneStart(text[n]) {
			n++
		}
		piece.Reset()
		_ = out.Encode(text[:n]) // every string has a JSON form
		dst, text = append(dst, piece.Bytes()[len(`"`):piece.Len()-len("\"\n")]...), text[n:]
	}
	return append(dst, '"')
}
