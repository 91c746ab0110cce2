package codec

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// shortcut names the commonest fields, which are read without a token.
type shortcut uint8

const (
	noShortcut shortcut = iota
	toString
	toInt64
)

// slot is one entry of a map that was read into a struct.
type slot struct {
	key   string // as msgpack
	field *field // nil if the struct has no such field

	// With a shortcut, the key is at most two words, and is compared as such.
	shortcut    shortcut
	words, mask [2]uint64
	offset      uintptr
}

func newSlot(key string, f *field) slot {
	s := slot{key: strings.Clone(key), field: f}
	if f == nil || f.via != nil || len(key) > 16 {
		return s
	}
	if f.plan.kind == kindString {
		s.shortcut = toString
	} else if f.plan.kind == kindInt && f.plan.size == 8 {
		s.shortcut = toInt64
	}
	s.offset = f.offset
	for i := range len(key) {
		s.words[i/8] |= uint64(key[i]) << (i % 8 * 8)
		s.mask[i/8] |= 0xff << (i % 8 * 8)
	}
	return s
}

// record reads a map of n entries into a struct. It expects the keys of the
// last one, in the same order, so that it need not fold and look up names.
func (d *decoder) record(p *plan, at unsafe.Pointer, n, depth int) error {
	known := p.layout.Load()
	if known == nil || len(*known) != n {
		return d.learn(p, at, nil, n, depth)
	}
	slots := *known
	for i := 0; ; i++ {
		if i = d.shortcuts(slots, i, at); i == n {
			return nil
		}
		s := &slots[i]
		if !strings.HasPrefix(d.src[d.pos:], s.key) {
			return d.learn(p, at, slots[:i], n, depth)
		}
		d.pos += len(s.key)
		if f := s.field; f != nil && f.plan.kind < kindJSON && f.via == nil {
			if t := d.next(); !f.plan.setScalar(unsafe.Add(at, f.offset), t) {
				return within("."+f.name, f.plan.mismatch(t))
			}
		} else if err := d.field(f, at, depth); err != nil {
			return err
		}
	}
}

// shortcuts reads entries from slots[i] on, for as long as they are short
// strings or small integers under the expected keys. It returns where it stopped.
func (d *decoder) shortcuts(slots []slot, i int, at unsafe.Pointer) int {
	const reach = 16 + 1 + 31 // the longest such entry
	src, pos := View(d.src), d.pos
scan:
	for ; i < len(slots) && len(src)-pos >= reach; i++ {
		s, b := &slots[i], (*[reach]byte)(src[pos:])
		if binary.LittleEndian.Uint64(b[:])&s.mask[0] != s.words[0] || binary.LittleEndian.Uint64(b[8:])&s.mask[1] != s.words[1] {
			break
		}
		k := min(uint(len(s.key)), 16)
		code, to, size := b[k], unsafe.Add(at, s.offset), 0
		switch {
		case s.shortcut == toString && msgpcode.IsFixedString(code):
			size = int(code & msgpcode.FixedStrMask)
			*(*string)(to) = unsafe.String(&b[k+1], size)
		case s.shortcut != toInt64:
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

// learn reads by name the entries that follow those read, and remembers the
// layout if it fills the struct.
func (d *decoder) learn(p *plan, at unsafe.Pointer, read []slot, n, depth int) error {
	const maxSlots, maxKey = 2048, 256
	remember := n <= maxSlots
	slots := slices.Clip(read)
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
				return within("."+f.name, errors.New("two names in the value match it"))
			}
			found[f] = true
		}
		if err := d.field(f, at, depth); err != nil {
			return err
		}
		if remember = remember && len(key) <= maxKey; remember {
			slots = append(slots, newSlot(key, f))
		}
	}
	for i := range p.fields {
		// An embedded pointer stays nil if none of its fields came.
		if f := &p.fields[i]; !found[f] && !f.optional && f.at(at, false) != nil {
			return within("."+f.name, errors.New("it is missing"))
		}
	}
	if remember {
		p.layout.Store(&slots)
	}
	return nil
}

func (d *decoder) field(f *field, base unsafe.Pointer, depth int) error {
	if f == nil {
		_, err := d.skip(depth)
		return err
	}
	if err := d.value(f.plan, f.at(base, true), depth); err != nil {
		return within("."+f.name, err)
	}
	return nil
}
