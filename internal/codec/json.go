package codec

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
)

// AppendJSON appends a payload to dst as JSON. Fields keep their order and
// numbers their digits. Times become RFC 3339 in UTC, bytes become base64, and
// NaN and the infinities become strings. It fails with ErrDamaged or ErrLimit,
// or with ErrSchema if a map's key is a list or a map.
func AppendJSON(dst []byte, payload string) ([]byte, error) {
	if err := validate(payload, 0); err != nil {
		return dst, err
	}
	d := newDecoder(payload)
	out, err := d.json(dst, 0)
	if err != nil {
		return dst, classify(err)
	}
	return out, nil
}

func (d *decoder) json(dst []byte, depth int) (_ []byte, err error) {
	t := d.next()
	switch {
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
	dst = append(dst, brackets[0])
	for i := range t.n {
		if i > 0 {
			dst = append(dst, ',')
		}
		if t.class == dict {
			if dst, err = d.next().appendQuoted(dst); err != nil {
				return nil, err
			}
			dst = append(dst, ':')
		}
		if dst, err = d.json(dst, depth+1); err != nil {
			return nil, err
		}
	}
	return append(dst, brackets[1]), nil
}

// appendQuoted appends a scalar as a JSON string.
func (t token) appendQuoted(dst []byte) ([]byte, error) {
	switch t.class {
	case damaged, list, dict:
		return nil, fmt.Errorf("a key in JSON cannot be %s", t)
	case bin, extension:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), View(t.s)), '"'), nil
	}
	buf := bytes.NewBuffer(dst)
	out := json.NewEncoder(buf)
	out.SetEscapeHTML(false)
	err := out.Encode(t.text())
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}
