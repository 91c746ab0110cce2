package pgsql

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/tinylib/msgp/msgp"

	"github.com/everwarm/everwarm/internal/codec"
)

// json encodes the JSON value that starts text, and returns what follows it.
// Postgres has validated the text, so separators are skipped like spaces.
func (e *encoder) json(text []byte, depth int) (rest []byte, err error) {
	text = skipSeparators(text)
	switch text[0] {
	case '{', '[':
		return e.jsonItems(text, depth)
	case '"':
		return e.jsonString(text)
	case 't':
		e.out = msgp.AppendBool(e.out, true)
		return text[len("true"):], nil
	case 'f':
		e.out = msgp.AppendBool(e.out, false)
		return text[len("false"):], nil
	case 'n':
		e.out = msgp.AppendNil(e.out)
		return text[len("null"):], nil
	}
	rest = bytes.TrimLeft(text, "0123456789+-.eE")
	e.jsonNumber(string(text[:len(text)-len(rest)]))
	return rest, nil
}

func skipSeparators(text []byte) []byte {
	for text[0] <= ' ' || text[0] == ',' || text[0] == ':' {
		text = text[1:]
	}
	return text
}

func (e *encoder) jsonItems(text []byte, depth int) (rest []byte, err error) {
	if depth >= codec.MaxDepth {
		return nil, errTooDeep
	}
	start, count := len(e.out), uint32(0)
	for text = skipSeparators(text[1:]); text[0] != '}' && text[0] != ']'; text = skipSeparators(text) {
		if text, err = e.json(text, depth+1); err != nil {
			return nil, err
		}
		count++
	}
	if text[0] == '}' {
		e.insertHeader(start, msgp.AppendMapHeader, count/2)
	} else {
		e.insertHeader(start, msgp.AppendArrayHeader, count)
	}
	return text[1:], nil
}

func (e *encoder) jsonString(text []byte) (rest []byte, err error) {
	end, escaped := 1, false
	for ; text[end] != '"'; end++ {
		if text[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	if escaped {
		var s string
		err = json.Unmarshal(text[:end+1], &s)
		e.out = msgp.AppendString(e.out, s)
	} else {
		e.out = msgp.AppendStringFromBytes(e.out, text[1:end])
	}
	return text[end+1:], err
}

// jsonNumber picks the first of int64, uint64, float64 and text that loses nothing.
func (e *encoder) jsonNumber(text string) {
	if !strings.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			e.out = msgp.AppendInt64(e.out, n)
			return
		}
		if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			e.out = msgp.AppendUint64(e.out, n)
			return
		}
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && significand(strconv.FormatFloat(f, 'e', -1, 64)) == significand(text) {
		e.out = msgp.AppendFloat64(e.out, f)
	} else {
		e.out = msgp.AppendString(e.out, text)
	}
}

// significand returns a number's digits, from the first to the last that is not zero.
func significand(number string) string {
	if exponent := strings.IndexAny(number, "eE"); exponent >= 0 {
		number = number[:exponent]
	}
	return strings.Replace(strings.Trim(number, "-0."), ".", "", 1)
}
