package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// zoneOffset returns the offset to keep for t, in seconds. Local is an accident of
// the process that loaded the value, so like UTC it has none.
func zoneOffset(t time.Time) int {
	if t.Location() == time.Local {
		return 0
	}
	_, offset := t.Zone()
	return offset
}

// timeField writes a time whose Go type the reader knows. One with an offset is
// RFC 3339 text if that can hold it, since every language reads that.
func (e *encoder) timeField(t time.Time) error {
	if offset := zoneOffset(t); offset != 0 && offset%60 == 0 {
		if text, err := t.MarshalText(); err == nil {
			return e.string(string(text))
		}
	}
	return e.time(t)
}

// time writes a msgpack timestamp or, for a time with an offset, a zonedTime.
func (e *encoder) time(t time.Time) error {
	offset := zoneOffset(t)
	if offset == 0 {
		return e.out.EncodeTime(t)
	}
	b := binary.BigEndian.AppendUint32(make([]byte, 0, zonedTimeSize), uint32(t.Nanosecond()))
	b = binary.BigEndian.AppendUint64(b, uint64(t.Unix()))
	return e.extension(zonedTime, binary.BigEndian.AppendUint32(b, uint32(offset)))
}

// instant returns the parts of a timestamp, with too many nanoseconds if it is malformed.
func (t token) instant() (seconds, nanos int64) {
	switch b := View(t.s); len(b) {
	case 4:
		return int64(binary.BigEndian.Uint32(b)), 0
	case 8:
		n := binary.BigEndian.Uint64(b)
		return int64(n & (1<<34 - 1)), int64(n >> 34)
	case 12, zonedTimeSize:
		return int64(binary.BigEndian.Uint64(b[4:])), int64(binary.BigEndian.Uint32(b))
	}
	return 0, math.MaxInt64
}

func (t token) time() time.Time {
	instant := time.Unix(t.instant())
	if len(t.s) == zonedTimeSize {
		return instant.In(time.FixedZone("", int(int32(binary.BigEndian.Uint32(View(t.s[12:]))))))
	}
	return instant.UTC()
}

// parseTime reads what timeField writes, and the forms that Postgres gives to times inside JSON.
func parseTime(at *time.Time, s string) bool {
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, s, time.UTC); err == nil {
			*at = t
			return true
		}
	}
	return false
}

// parseInterval reads an ISO 8601 interval such as P3DT4H-5M6.5S. A day is 24
// hours. Years and months have no fixed length, and are refused.
func parseInterval(s string) (time.Duration, bool) {
	date, clock, _ := strings.Cut(s[1:], "T")
	var total time.Duration
	if date != "" {
		digits, ok := strings.CutSuffix(date, "D")
		days, err := strconv.ParseInt(digits, 10, 32)
		total = time.Duration(days) * 24 * time.Hour
		if !ok || err != nil || int64(total/(24*time.Hour)) != days {
			return 0, false
		}
	}
	for rest := clock; rest != ""; {
		end := strings.IndexAny(rest, "HMS") + 1
		part, err := time.ParseDuration(strings.ToLower(rest[:end]))
		if err != nil || (total+part < total) != (part < 0) {
			return 0, false
		}
		total, rest = total+part, rest[end:]
	}
	return total, date != "" || clock != ""
}

// classicInterval respells an ISO 8601 interval in Postgres's default style,
// which is the one that SQL scanners know.
func classicInterval(s string) (string, bool) {
	rest, isInterval := strings.CutPrefix(s, "P")
	date, clock, _ := strings.Cut(rest, "T")
	d, ok := parseInterval("P0DT" + clock)
	date = strings.NewReplacer("Y", " years ", "M", " mons ", "D", " days ").Replace(date)
	if d < 0 {
		date, d = date+"-", -d
	}
	return fmt.Sprintf("%s%02d:%02d:%02d.%06d", date, d/time.Hour, d/time.Minute%60, d/time.Second%60, d.Microseconds()%1e6), ok && isInterval
}
