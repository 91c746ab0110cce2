package codec

import (
	"encoding/base64"
	"math"
	"math/bits"
	"strings"
	"time"
	"unicode/utf8"
)

// JSONSize returns a bound on the bytes that AppendJSON adds for a payload. It allocates
// nothing, so a caller can make room first: JSON may be many times as long as its payload.
func JSONSize(payload string) int { return jsonSize(payload, 0) }

func jsonSize(payload string, depth int) (size int) {
	d := newDecoder(payload)
	for t := d.next(); t.class != damaged; t = d.next() {
		size += len(`"", `) // Quotes or brackets, and what follows the token.
		switch {
		case t.class == extension && t.n == verbatim && depth < MaxDepth:
			size += jsonSize(t.s, depth+1)
		case t.class == bin, t.class == extension:
			size += base64.StdEncoding.EncodedLen(len(t.s))
		case t.class == str:
			size += escapedSize(t.s)
		case t.class == timestamp:
			size += len(time.RFC3339Nano) + len("-292277026596")
		case t.class == positive, t.class == negative:
			size += 1 + bits.Len64(t.n)/3
		case t.isNumber(): // It is written without an exponent.
			_, exponent := math.Frexp(t.float())
			size += len("-0.12345678901234567") + max(exponent, -exponent)/3
		case t.class < list:
			size += len("false")
		}
	}
	return size
}

// escapedSize returns a bound on the length of a text as a JSON string, without its quotes.
func escapedSize(text string) int {
	const escape = len(`\u0000`)
	size, high := len(text), 0
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"', c == '\\', c == '\n':
			size++
		case c < ' ':
			size += escape - 1
		case c >= utf8.RuneSelf:
			high++
		}
	}
	switch {
	case high == 0:
		return size
	case !utf8.ValidString(text):
		return size + high*(escape-1)
	}
	return size + escape*(strings.Count(text, "\u2028")+strings.Count(text, "\u2029"))
}
