// Package envelope is the format of a cached value: a msgpack array whose
// fixed-width header holds the value's version and expiry, followed by the
// value itself.
//
// The package does no I/O. docs/redis.md describes the format byte by byte.
package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"strings"
	"time"
	"unsafe"

	"github.com/klauspost/compress/snappy"

	"github.com/everwarm/everwarm/internal/codec"
)

// Limits of the format.
const (
	// MaxCopies is the most copies that a hot key can have.
	MaxCopies = 127
	// HeaderSize is what an envelope adds to its payload.
	HeaderSize = 64
)

var (
	// ErrForeign means that the bytes are not an envelope, so somebody else wrote them.
	ErrForeign = errors.New("not an everwarm envelope")
)

const (
	magic        = "\x9d\xa3ew1" // an array of 13, then the format's name
	compressFrom = 8 << 10

	codeBin32   = 0xc6
	codeFloat32 = 0xca
	codeUint32  = 0xce
	codeUint64  = 0xcf
	bin32Size   = 5
)

// Seal returns the envelope of a msgpack payload, which it compresses if that
// is worth it. It sets the header's Checksum and its Compressed flag.
func Seal(h Header, payload []byte) ([]byte, error) {
	if len(payload) > codec.MaxValue {
		return nil, fmt.Errorf("%w: it takes %d bytes, and the limit is 16 MB", codec.ErrLimit, len(payload))
	}
	h.Flags &^= Compressed
	if len(payload) >= compressFrom {
		if packed := snappy.Encode(nil, payload); len(packed) < len(payload)*7/8 {
			h.Flags |= Compressed
			payload = append(binary.BigEndian.AppendUint32([]byte{codeBin32}, uint32(len(packed))), packed...)
		}
	}
	b := append(make([]byte, 0, HeaderSize+len(payload)), magic...)
	b = append(b, byte(h.Flags), h.Copies)
	for _, t := range [...]Time{h.Version, h.Loaded, h.Used} {
		b = binary.BigEndian.AppendUint64(append(b, codeUint64), uint64(t))
	}
	b = binary.BigEndian.AppendUint32(append(b, codeUint32), uint32(h.Loaded-h.Begun))
	b = binary.BigEndian.AppendUint32(append(b, codeUint32), h.Generation)
	for _, d := range [...]time.Duration{h.TTL, h.MaxStale, h.Retain} {
		b = binary.BigEndian.AppendUint32(append(b, codeFloat32), math.Float32bits(float32(d.Milliseconds())))
	}
	b = binary.BigEndian.AppendUint32(append(b, codeUint32), crc32.ChecksumIEEE(payload))
	return append(b, payload...), nil
}

// ParseHeader reads the header from an envelope, or from its first HeaderSize
// bytes. It fails with ErrForeign or codec.ErrDamaged.
func ParseHeader(raw string) (Header, error) {
	if !strings.HasPrefix(raw, magic) {
		return Header{}, ErrForeign
	}
	if len(raw) < HeaderSize {
		return Header{}, fmt.Errorf("%w: the header is cut short", codec.ErrDamaged)
	}
	b := codec.View(raw[:HeaderSize])
	valid := Flags(b[5])&^allFlags == 0 && b[6] <= MaxCopies
	u32 := func(at int, code byte) uint32 {
		valid = valid && b[at] == code
		return binary.BigEndian.Uint32(b[at+1:])
	}
	instant := func(at int) Time {
		t := binary.BigEndian.Uint64(b[at+1:])
		valid = valid && b[at] == codeUint64 && t < 1<<53
		return Time(t)
	}
	duration := func(at int) time.Duration {
		ms := math.Float32frombits(u32(at, codeFloat32))
		valid = valid && ms >= 0 && ms < 1<<42
		return time.Duration(ms) * time.Millisecond
	}
	h := Header{
		Flags: Flags(b[5]), Copies: b[6],
		Version: instant(7), Loaded: instant(16), Used: instant(25),
		Generation: u32(39, codeUint32),
		TTL:        duration(44), MaxStale: duration(49), Retain: duration(54),
		Checksum: u32(59, codeUint32),
	}
	h.Begun = h.Loaded - Time(u32(34, codeUint32))
	if !valid {
		return Header{}, fmt.Errorf("%w: the header is malformed", codec.ErrDamaged)
	}
	return h, nil
}

// HasCopies is a quick look at whether raw may be the envelope of a hot key.
func HasCopies(raw string) bool { return len(raw) >= HeaderSize && raw[6] != 0 }

// Open checks an envelope and returns its header and its uncompressed payload.
// It fails with ErrForeign or codec.ErrDamaged.
func Open(raw string) (Header, string, error) {
	h, err := ParseHeader(raw)
	if err != nil {
		return Header{}, "", err
	}
	payload := raw[HeaderSize:]
	if crc32.ChecksumIEEE(codec.View(payload)) != h.Checksum {
		return Header{}, "", fmt.Errorf("%w: the checksum does not match", codec.ErrDamaged)
	}
	if h.Flags&Compressed == 0 {
		return h, payload, nil
	}
	packed := codec.View(payload[min(bin32Size, len(payload)):])
	if size, err := snappy.DecodedLen(packed); err != nil || size > codec.MaxValue {
		return Header{}, "", fmt.Errorf("%w: the compressed size is invalid", codec.ErrDamaged)
	}
	plain, err := snappy.Decode(nil, packed)
	if err != nil {
		return Header{}, "", fmt.Errorf("%w: %w", codec.ErrDamaged, err)
	}
	return h, unsafe.String(unsafe.SliceData(plain), len(plain)), nil
}
