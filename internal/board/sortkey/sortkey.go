// Package sortkey encodes values so that their bytes sort as the values do. No encoding is the start
// of another of its kind, so several in a row sort by the first, then by the second, and so on.
// It does no I/O, and docs/redis.md describes the bytes.
package sortkey

import (
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// Null sorts after every value, whether that is reversed or not.
const Null = 0xff

// The first byte of an integer says how many follow. It counts up from nonNegative, and down from negative.
const negative, nonNegative = 0x7f, 0x80

// AppendInt appends an integer, in as few bytes as it needs.
func AppendInt(b []byte, n int64) []byte {
	size := (bits.Len64(uint64(max(n, ^n))) + 7) / 8
	first := nonNegative + size
	if n < 0 {
		first = negative - size
	}
	var whole [8]byte
	binary.BigEndian.PutUint64(whole[:], uint64(n))
	return append(append(b, byte(first)), whole[8-size:]...)
}

// AppendFloat appends a float. As in Postgres, the two zeros are equal, and NaN is the greatest.
func AppendFloat(b []byte, f float64) []byte {
	magnitude := int64(math.Float64bits(math.Abs(f)))
	switch {
	case math.IsNaN(f):
		return AppendInt(b, math.MaxInt64)
	case f < 0:
		return AppendInt(b, -magnitude)
	}
	return AppendInt(b, magnitude)
}

// Sign is the kind of a decimal number.
type Sign byte

// The signs, in their order.
const (
	MinusInfinity Sign = iota + 1
	Minus
	Zero
	Plus
	PlusInfinity
	NaN
)

// AppendDecimal appends a number of any length. Only Minus and Plus have digits. Those are in
// base 10,000, the first counts 10,000 to the power of exponent, and neither it nor the last is zero.
func AppendDecimal(b []byte, sign Sign, exponent int64, digits []uint16) []byte {
	b = append(b, byte(sign))
	if sign != Minus && sign != Plus {
		return b
	}
	start := len(b)
	b = AppendInt(b, exponent)
	for _, digit := range digits {
		b = binary.BigEndian.AppendUint16(b, digit+0x100) // Its first byte must differ from the end.
	}
	b = append(b, 0)
	if sign == Minus {
		Reverse(b[start:])
	}
	return b
}

// Reverse turns the encoding of a value into one that sorts the other way round.
func Reverse(encoded []byte) {
	for i := range encoded {
		encoded[i] = ^encoded[i]
	}
}

// Member encodes the member of a board, given as text. It fails with cachekey.ErrBadKey if that is not of the type.
func Member(t cachekey.PartType, text string) (string, error) {
	id, err := cachekey.Shape{{Type: t}}.ID(text)
	switch {
	case err != nil:
		return "", err
	case t == cachekey.Int:
		n, _ := strconv.ParseInt(id, 10, 64)
		return string(AppendInt(make([]byte, 0, 9), n)), nil
	case t == cachekey.UUID:
		u := uuid.MustParse(id)
		return string(u[:]), nil
	}
	return text + "\x00", nil
}

// MemberText is the inverse of Member.
func MemberText(t cachekey.PartType, member string) string {
	switch t {
	case cachekey.Int:
		var n int64
		if member[0] <= negative {
			n = -1
		}
		for _, c := range []byte(member[1:]) {
			n = n<<8 | int64(c)
		}
		return strconv.FormatInt(n, 10)
	case cachekey.UUID:
		return uuid.UUID([]byte(member)).String()
	}
	return strings.TrimSuffix(member, "\x00")
}
