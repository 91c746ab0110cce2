package codec

import (
	"encoding/binary"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Rows that have the same columns are smaller without their names. These functions
// take a row's map apart into its keys and its values, and put it together again.

// MapKeys returns the keys of a valid map, one after another.
func MapKeys(row string) string { return string(appendHalf(nil, row, 0)) }

// AppendMapValues appends the values of a valid map, one after another.
func AppendMapValues(b, row []byte) []byte {
	return appendHalf(b, unsafe.String(unsafe.SliceData(row), len(row)), 1)
}

// appendHalf appends the even or the odd items of a map.
func appendHalf(b []byte, row string, half uint64) []byte {
	d := newDecoder(row)
	for i := range 2 * d.next().n {
		if item, _ := d.skip(0); i%2 == half {
			b = append(b, item...)
		}
	}
	return b
}

// JoinMap returns the map of some keys and their values. If those do not match, the map is damaged.
func JoinMap(keys, values string) string {
	const header = 3
	b := make([]byte, header, header+len(keys)+len(values))
	k, v, n := newDecoder(keys), newDecoder(values), 0
	for ; k.pos < len(keys); n++ {
		key, err := k.skip(0)
		if err != nil {
			return ""
		}
		value, _ := v.skip(0)
		b = append(append(b, key...), value...)
	}
	if n <= int(msgpcode.FixedMapMask) {
		b = b[header-1:]
		b[0] = msgpcode.FixedMapLow | byte(n)
	} else {
		b[0] = msgpcode.Map16
		binary.BigEndian.PutUint16(b[1:], uint16(n))
	}
	return unsafe.String(unsafe.SliceData(b), len(b))
}
