package codec

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// fastPath marks the most common field types, which are decoded without making a token.
type fastPath uint8

const (
	noFastPath fastPath = iota
	fastString
	fastInt64
)

// layoutEntry is one entry of a map that was read into a struct.
type layoutEntry struct {
	key   string // as msgpack
	field *field // nil if the struct has no such field

	// With a fastPath, the key is at most two words, and is compared as such.
	fastPath    fastPath
	words, mask [2]uint64
	offset      uintptr
}

func newLayoutEntry(key string, f *field) layoutEntry {
	s := layoutEntry{key: strings.Clone(key), field: f}
	if f == nil || f.via != nil || len(key) > 16 {
		return s
	}
	if f.plan.kind == kindString {
		s.fastPath = fastString
	} else if f.plan.kind == kindInt && f.plan.size == 8 {
		s.fastPath = fastInt64
	}
	s.offset = f.offset
	for i := range len(key) {
		s.words[i/8] |= uint64(key[i]) << (i % 8 * 8)
		s.mask[i/8] |= 0xff << (i % 8 * 8)
	}
	return s
}

// structFields reads a map of n entries into a struct. Maps of one type nearly always
// have the same keys in the same order, so it compares the keys with the layout of
// the previous map, and looks names up only when they differ.
func (d *decoder) structFields(p *plan, at unsafe.Pointer, n, depth int) error {
	known := p.layout.Load()
	if known == nil || len(*known) != n {
		return d.fieldsByName(p, at, nil, n, depth)
	}
	layout := *known
	for i := 0; ; i++ {
		if i = d.fastFields(layout, i, at); i == n {
			return nil
		}
		s := &layout[i]
		if !strings.HasPrefix(d.src[d.pos:], s.key) {
			return d.fieldsByName(p, at, layout[:i], n, depth)
		}
		d.pos += len(s.key)
		if f := s.field; f != nil && f.plan.kind < kindJSON && f.via == nil {
			if t := d.next(); !f.plan.setScalar(unsafe.Add(at, f.offset), t) {
				return errorAt("."+f.name, f.plan.mismatch(t))
			}
		} else if err := d.field(f, at, depth); err != nil {
			return err
		}
	}
}

// fastFields reads entries from layout[i] on, for as long as they are short
// strings or small integers under the expected keys. It returns where it stopped.
func (d *decoder) fastFields(layout []layoutEntry, i int, at unsafe.Pointer) int {
	const reach = 16 + 1 + 31 // the longest such entry
	src, pos := View(d.src), d.pos
scan:
	for ; i < len(layout) && len(src)-pos >= reach; i++ {
		s, b := &layout[i], (*[reach]byte)(src[pos:])
		if binary.LittleEndian.Uint64(b[:])&s.mask[0] != s.words[0] || binary.LittleEndian.Uint64(b[8:])&s.mask[1] != s.words[1] {
			break
		}
		k := min(uint(len(s.key)), 16)
		code, to, size := b[k], unsafe.Add(at, s.offset), 0
		switch {
		case s.fastPath == fastString && msgpcode.IsFixedString(code):
			size = int(code & msgpcode.FixedStrMask)
			*(*string)(to) = unsafe.String(&b[k+1], size)
		case s.fastPath != fastInt64:
			break scan
		case code <= msgpcode.PosFixedNumHigh:
			*(*int64)(to) = int64(code)
		case code >= msgpcode.Uint8 && code <= msgpcode.Uint32:
			size = 1 << ((code - msgpcode.Uint8) % 4)
			*(*int64)(to) = int64(binary.BigEndian.Uint32(b[k+1:]) >> (uint(32-8*size) % 32))
		default:
			break scan
		}
		pos += int(k) + 1 + size
	}
	d.pos = pos
	return i
}

// fieldsByName reads the rest of a map, after the entries in read, by looking up each
// key. If no field is missing, it saves the layout for the next map.
func (d *decoder) fieldsByName(p *plan, at unsafe.Pointer, read []layoutEntry, n, depth int) error {
	const maxEntries, maxKey = 2048, 256
	remember := n <= maxEntries
	layout := slices.Clip(read)
	found := make(map[*field]bool, len(p.fields))
	for _, s := range read {
		found[s.field] = true
	}
	for range n - len(read) {
		name := d.peek()
		key, err := d.skip(depth)
		if err != nil {
			return err
		}
		var f *field
		if i, ok := p.byName[Fold(name.s)]; ok && name.class == str {
			if f = &p.fields[i]; found[f] {
				return errorAt("."+f.name, errors.New("two names in the value match it"))
			}
			found[f] = true
		}
		if err := d.field(f, at, depth); err != nil {
			return err
		}
		if remember = remember && len(key) <= maxKey; remember {
			layout = append(layout, newLayoutEntry(key, f))
		}
	}
	for i := range p.fields {
		// An embedded pointer stays nil if none of its fields came.
		if f := &p.fields[i]; !found[f] && !f.optional && f.at(at, false) != nil {
			return errorAt("."+f.name, errors.New("it is missing"))
		}
	}
	if remember {
		p.layout.Store(&layout)
	}
	return nil
}

func (d *decoder) field(f *field, base unsafe.Pointer, depth int) error {
	if f == nil {
		_, err := d.skip(depth)
		return err
	}
	if err := d.value(f.plan, f.at(base, true), depth); err != nil {
		return errorAt("."+f.name, err)
	}
	return nil
}
