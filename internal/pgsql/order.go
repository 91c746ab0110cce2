package pgsql

import (
	"encoding/binary"
	"math"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/board/sortkey"
)

// orderKind is a family of types whose values share one sort key.
type orderKind byte

const (
	unordered  orderKind = 0
	byInteger  orderKind = 'i'
	byNumeric  orderKind = 'n'
	byFloat    orderKind = 'f'
	byDay      orderKind = 'd'
	byInstant  orderKind = 't'
	byInterval orderKind = 'v'
)

func orderKindOf(t *sqlType) orderKind {
	return map[uint32]orderKind{
		pgtype.Int2OID: byInteger, pgtype.Int4OID: byInteger, pgtype.Int8OID: byInteger, pgtype.NumericOID: byNumeric,
		pgtype.Float4OID: byFloat, pgtype.Float8OID: byFloat, pgtype.DateOID: byDay,
		pgtype.TimestampOID: byInstant, pgtype.TimestamptzOID: byInstant, pgtype.IntervalOID: byInterval,
	}[t.oid]
}

// appendSortKey appends the sort key of a value in Postgres's binary format, which is nil for NULL.
func (k orderKind) appendSortKey(b, value []byte, descending bool) []byte {
	start := len(b)
	switch {
	case value == nil:
		return append(b, sortkey.Null)
	case k == byNumeric:
		b = appendNumeric(b, value)
	case k == byInterval:
		b = appendInterval(b, value)
	case k == byFloat && len(value) == 4:
		b = sortkey.AppendFloat(b, float64(math.Float32frombits(binary.BigEndian.Uint32(value))))
	case k == byFloat:
		b = sortkey.AppendFloat(b, math.Float64frombits(binary.BigEndian.Uint64(value)))
	default: // Days and instants are counted, and their infinities are the extreme counts.
		b = sortkey.AppendInt(b, signed(value))
	}
	if descending {
		sortkey.Reverse(b[start:])
	}
	return b
}

// signed reads a big-endian integer of up to 8 bytes.
func signed(value []byte) int64 {
	n := int64(int8(value[0]))
	for _, c := range value[1:] {
		n = n<<8 | int64(c)
	}
	return n
}

// appendNumeric reads the count of digits, the exponent, the sign, the scale and the digits, of 2 bytes each.
func appendNumeric(b, value []byte) []byte {
	digits := make([]uint16, 0, 8)
	for rest := value[8:]; len(rest) > 0; rest = rest[2:] {
		digits = append(digits, binary.BigEndian.Uint16(rest))
	}
	sign := sortkey.Zero
	switch code := value[4]; {
	case code == 0xc0:
		sign = sortkey.NaN
	case code == 0xd0:
		sign = sortkey.PlusInfinity
	case code == 0xf0:
		sign = sortkey.MinusInfinity
	case len(digits) > 0 && code == 0x40:
		sign = sortkey.Minus
	case len(digits) > 0:
		sign = sortkey.Plus
	}
	return sortkey.AppendDecimal(b, sign, signed(value[2:4]), digits)
}

// appendInterval reads microseconds, days and months. Postgres compares a month as 30 days, and a day as 24 hours.
func appendInterval(b, value []byte) []byte {
	const day = 24 * 60 * 60 * 1_000_000
	micros := signed(value[:8])
	days, rest := signed(value[8:12])+30*signed(value[12:])+micros/day, micros%day
	if rest < 0 {
		days, rest = days-1, rest+day
	}
	return sortkey.AppendInt(sortkey.AppendInt(b, days), rest)
}
