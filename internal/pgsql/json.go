package pgsql

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/everwarm/everwarm/internal/codec"
)

// json encodes the JSON value that starts text, and returns what follows it.
// Postgres has validated the text, so separators are skipped like spaces.
func (e *rowEncoder) json(text []byte, depth int) (rest []byte, err error) {
	text = skipSeparators(text)
	switch text[0] {
	case '{', '[':
		return e.jsonItems(text, depth)
	case '"':
		return e.jsonString(text)
	case 't':
		return text[len("true"):], e.out.EncodeBool(true)
	case 'f':
		return text[len("false"):], e.out.EncodeBool(false)
	case 'n':
		return text[len("null"):], e.out.EncodeNil()
	}
	rest = bytes.TrimLeft(text, "0123456789+-.eE")
	return rest, e.jsonNumber(string(text[:len(text)-len(rest)]))
}

func skipSeparators(text []byte) []byte {
	for text[0] <= ' ' || text[0] == ',' || text[0] == ':' {
		text = text[1:]
	}
	return text
}

func (e *rowEncoder) jsonItems(text []byte, depth int) (rest []byte, err error) {
	if depth >= codec.MaxDepth {
		return nil, errTooDeep
	}
	start, count := e.buf.Len(), 0
	for text = skipSeparators(text[1:]); text[0] != '}' && text[0] != ']'; text = skipSeparators(text) {
		if text, err = e.json(text, depth+1); err != nil {
			return nil, err
		}
		count++
	}
	if text[0] == '}' {
		return text[1:], e.insertHeader(start, e.out.EncodeMapLen, count/2)
	}
	return text[1:], e.insertHeader(start, e.out.EncodeArrayLen, count)
}

func (e *rowEncoder) jsonString(text []byte) (rest []byte, err error) {
	end, escaped := 1, false
	for ; text[end] != '"'; end++ {
		if text[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	// The codec escapes a string as Postgres does, except in these cases.
	if literal := text[:end+1]; escaped && (bytes.Contains(literal, []byte(`\u`)) || bytes.Contains(literal, []byte(`\/`))) ||
		bytes.Contains(literal, []byte("\u2028")) || bytes.Contains(literal, []byte("\u2029")) {
		e.keepLiteral(string(literal))
	}
	if !escaped {
		return text[end+1:], e.text(text[1:end])
	}
	var s string
	if err := json.Unmarshal(text[:end+1], &s); err != nil {
		return nil, err
	}
	return text[end+1:], e.out.EncodeString(s)
}

// jsonNumber picks the first of int64, uint64, float64 and text that loses nothing.
func (e *rowEncoder) jsonNumber(text string) error {
	if text == "-0" {
		e.keepLiteral(text)
	}
	if !strings.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return e.integer(n)
		}
		if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			return e.out.EncodeUint(n)
		}
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && significand(strconv.FormatFloat(f, 'e', -1, 64)) == significand(text) {
		if strconv.FormatFloat(f, 'f', -1, 64) != text {
			e.keepLiteral(text)
		}
		return e.out.EncodeFloat64(f)
	}
	e.keepLiteral(text)
	return e.out.EncodeString(text)
}

// keepLiteral notes the text of the scalar that is written next, which the codec would print otherwise.
func (e *rowEncoder) keepLiteral(text string) {
	e.literals = append(e.literals, codec.Literal{Offset: e.buf.Len(), Text: text})
}

// significand returns a number's digits, from the first to the last that is not zero.
func significand(number string) string {
	if exponent := strings.IndexAny(number, "eE"); exponent >= 0 {
		number = number[:exponent]
	}
	return strings.Replace(strings.Trim(number, "-0."), ".", "", 1)
}
