package codec

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/google/uuid"
)

// setScalar stores a token at an address, and reports whether the type can hold it.
func (p *plan) setScalar(at unsafe.Pointer, t token) bool {
	switch p.kind {
	case kindBool:
		*(*bool)(at) = t.n == 1
		return t.class == boolean
	case kindInt, kindUint, kindDuration:
		if t.class != positive && t.class != negative {
			t = p.integer(t)
		}
		return p.setInteger(at, t)
	case kindFloat:
		return p.setFloat(at, t)
	case kindString, kindNumber:
		if t.class == str {
			*(*string)(at) = t.s
			return true
		}
		*(*string)(at) = t.text()
		return t.isNumber() && p.kind == kindNumber || (t.class == bin || t.class == timestamp) && p.kind == kindString
	case kindTime:
		if t.class == timestamp {
			*(*time.Time)(at) = t.time()
			return true
		}
		return t.class == str && parseTime((*time.Time)(at), t.s)
	case kindBytes:
		if t.class == bin || t.class == str {
			*(*[]byte)(at) = []byte(t.s)
			return true
		}
		return t.class == null
	default:
		array := unsafe.Slice((*byte)(at), p.size)
		if t.class == str && len(t.s) == 36 && len(array) == 16 {
			id, err := uuid.Parse(t.s)
			copy(array, id[:])
			return err == nil
		}
		copy(array, t.s)
		return t.class == bin && len(t.s) == len(array)
	}
}

// integer returns the integer that a float or a text equals, or the zero token.
func (p *plan) integer(t token) token {
	switch f := t.float(); {
	case t.class == str && p.kind == kindDuration && strings.HasPrefix(t.s, "P"):
		if d, ok := parseInterval(t.s); ok {
			return signed(int64(d))
		}
	case t.class == str:
		if n, err := strconv.ParseInt(trimFraction(t.s), 10, 64); err == nil {
			return signed(n)
		}
		if n, err := strconv.ParseUint(trimFraction(t.s), 10, 64); err == nil {
			return token{class: positive, n: n}
		}
	case !t.isNumber() || f != math.Trunc(f):
	case f >= 0 && f < 1<<64:
		return token{class: positive, n: uint64(f)}
	case f < 0 && f >= math.MinInt64:
		return signed(int64(f))
	}
	return token{}
}

func signed(n int64) token {
	if n < 0 {
		return token{class: negative, n: uint64(n)}
	}
	return token{class: positive, n: uint64(n)}
}

// trimFraction turns "12.00" into "12".
func trimFraction(s string) string {
	if whole, fraction, _ := strings.Cut(s, "."); strings.Trim(fraction, "0") == "" {
		return whole
	}
	return s
}

func (p *plan) setInteger(at unsafe.Pointer, t token) bool {
	switch p.size {
	case 8:
		*(*uint64)(at) = t.n
	case 4:
		*(*uint32)(at) = uint32(t.n)
	case 2:
		*(*uint16)(at) = uint16(t.n)
	default:
		*(*uint8)(at) = uint8(t.n)
	}
	top := (8*p.size - 1) % 64
	if p.kind == kindUint {
		return t.class == positive && t.n>>top <= 1
	}
	return t.class == positive && t.n>>top == 0 || t.class == negative && ^t.n>>top == 0
}

func (p *plan) setFloat(at unsafe.Pointer, t token) bool {
	f := t.float()
	switch {
	case t.class == float32Token || t.class == float64Token:
	case t.class == positive && (t.n < 1<<24 || t.n < 1<<53 && p.size == 8):
		f = float64(t.n)
	case t.isNumber() || t.class == str:
		var err error
		text, bits := t.text(), int(8*p.size)
		if f, err = strconv.ParseFloat(text, bits); err != nil {
			return false
		}
		// A decimal takes the nearest float, but an integer must keep its digits.
		if t.isNumber() && text != strconv.FormatFloat(f, 'f', 0, bits) && text != strconv.FormatFloat(f, 'f', -1, bits) {
			return false
		}
	default:
		return false
	}
	if p.size == 8 {
		*(*float64)(at) = f
		return true
	}
	*(*float32)(at) = float32(f)
	return math.IsInf(f, 0) || !math.IsInf(float64(float32(f)), 0)
}
