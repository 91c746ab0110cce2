// Package envelope is the format of a cached value: a msgpack array whose
// fixed-width header holds the value's version and expiry, followed by the
// value itself. It also decides whether an envelope may be served.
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

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
)

// ErrForeign means that the bytes are not an envelope, so somebody else wrote
// them. Any other error in reading one means that it is damaged.
var ErrForeign = errors.New("not an everwarm envelope")

const (
	compressFrom = 8 << 10

	codeBin32   = 0xc6
	codeFloat32 = 0xca
	codeUint32  = 0xce
	codeUint64  = 0xcf
	bin32Size   = 5
)

// Seal returns the envelope of a msgpack payload, which it compresses if that
// is worth it. It works out the checksum itself.
func (h *Header) Seal(payload []byte) (string, error) {
	if len(payload) > codec.MaxValue {
		return "", fmt.Errorf("%w: it takes %d bytes, and the limit is 16 MB", codec.ErrLimit, len(payload))
	}
	flags := flagIf(h.Absent, absentFlag) | flagIf(h.Marked, markedFlag) | flagIf(h.Void, voidFlag) | flagIf(h.Pinned, pinnedFlag)
	if len(payload) >= compressFrom {
		if packed := snappy.Encode(nil, payload); len(packed) < len(payload)*7/8 {
			flags |= compressedFlag
			payload = append(binary.BigEndian.AppendUint32([]byte{codeBin32}, uint32(len(packed))), packed...)
		}
	}
	b := append(make([]byte, HeaderSize, HeaderSize+len(payload)), payload...)
	put32 := func(at int, code byte, n uint32) {
		b[at] = code
		binary.BigEndian.PutUint32(b[at+1:], n)
	}
	putTime := func(at int, t Time) {
		b[at] = codeUint64
		binary.BigEndian.PutUint64(b[at+1:], uint64(t))
	}
	putDuration := func(at int, d time.Duration) { put32(at, codeFloat32, math.Float32bits(float32(d.Milliseconds()))) }
	copy(b, magic)
	b[flagsAt], b[copiesAt] = flags, h.Copies
	putTime(versionAt, h.Version)
	putTime(loadedAt, h.Loaded)
	putTime(usedAt, h.Used)
	put32(tookAt, codeUint32, h.took())
	put32(generationAt, codeUint32, h.Generation)
	putDuration(ttlAt, h.TTL)
	putDuration(maxStaleAt, h.MaxStale)
	putDuration(retainAt, h.Retain)
	put32(checksumAt, codeUint32, crc32.ChecksumIEEE(payload))
	return asString(b), nil
}

// took returns the item that holds Begun and LagFrom.
func (h *Header) took() uint32 {
	took := uint32(min(h.Loaded-h.Begun, maxTook))
	switch h.LagFrom {
	case 0:
		return took
	case h.Version:
		return took | changedBit
	}
	return took | changedBit | sinceLoadBit
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// ParseHeader reads the header from an envelope, or from its first HeaderSize bytes.
func ParseHeader(raw string) (Header, error) {
	if !strings.HasPrefix(raw, magic) {
		return Header{}, ErrForeign
	}
	if len(raw) < HeaderSize {
		return Header{}, fmt.Errorf("%w: the header is cut short", codec.ErrDamaged)
	}
	b := codec.View(raw[:HeaderSize])
	flags := b[flagsAt]
	valid := flags&^allFlags == 0 && b[copiesAt] <= cachekey.MaxCopies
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
		Version: instant(versionAt), Loaded: instant(loadedAt), Used: instant(usedAt),
		TTL: duration(ttlAt), MaxStale: duration(maxStaleAt), Retain: duration(retainAt),
		Generation: u32(generationAt, codeUint32), Checksum: u32(checksumAt, codeUint32), Copies: b[copiesAt],
		Absent: flags&absentFlag != 0, Marked: flags&markedFlag != 0, Void: flags&voidFlag != 0, Pinned: flags&pinnedFlag != 0,
	}
	took := u32(tookAt, codeUint32)
	h.Begun = h.Loaded - Time(took&maxTook)
	switch took &^ maxTook {
	case changedBit:
		h.LagFrom = h.Version
	case changedBit | sinceLoadBit:
		h.LagFrom = h.Begun
	}
	if !valid {
		return Header{}, fmt.Errorf("%w: the header is malformed", codec.ErrDamaged)
	}
	return h, nil
}

// Open checks an envelope, and returns its header and its uncompressed payload.
func Open(raw string) (Header, string, error) {
	h, err := ParseHeader(raw)
	if err != nil {
		return Header{}, "", err
	}
	payload := raw[HeaderSize:]
	if crc32.ChecksumIEEE(codec.View(payload)) != h.Checksum {
		return Header{}, "", fmt.Errorf("%w: the checksum does not match", codec.ErrDamaged)
	}
	if raw[flagsAt]&compressedFlag == 0 {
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
	return h, asString(plain), nil
}

// OpenSize returns the bytes that an envelope takes once it is opened.
func OpenSize(raw string) int {
	if len(raw) < HeaderSize+bin32Size || raw[flagsAt]&compressedFlag == 0 {
		return len(raw)
	}
	size, _ := snappy.DecodedLen(codec.View(raw[HeaderSize+bin32Size:]))
	return max(len(raw), min(size, codec.MaxValue))
}

// asString returns b as a string, without a copy. Nothing may write to b afterwards.
func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
