package codec

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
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
	key       string // as msgpack
	field     *field // nil if the struct has no such field
	preferred bool   // see plan.lookup
	note      bool   // it is the JSONNote of the next entry
	scalar    bool   // setScalar can fill the field

	// With a fastPath, the key is at most two words, and is compared as such.
	fastPath    fastPath
	words, mask [2]uint64
	offset      uintptr
}

func newLayoutEntry(key string, f *field, preferred, afterNote bool) layoutEntry {
	s := layoutEntry{key: strings.Clone(key), field: f, preferred: preferred}
	s.scalar = f != nil && f.plan.kind < kindJSON && f.via == nil && !f.plan.fromJSON && !afterNote
	if !s.scalar || len(key) > 16 {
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
	known := p.savedLayout(d.inJSON()).Load()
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
		if s.note {
			if d.enterColumn(n-i, depth) == 0 {
				return d.fieldsByName(p, at, layout[:i], n, depth)
			}
			i++
			d.next()
			err := d.field(layout[i].field, at, depth)
			if d.leaveColumn(1); err != nil {
				return err
			}
			continue
		}
		d.pos += len(s.key)
		if start := d.pos; s.scalar {
			if s.field.plan.setScalar(unsafe.Add(at, s.field.offset), d.next()) {
				continue
			}
			d.pos = start
		}
		if err := d.field(s.field, at, depth); err != nil {
			return err
		}
	}
}

// savedLayout returns the layout for maps inside JSON columns or for the others,
// whose keys can fill different fields.
func (p *plan) savedLayout(inJSON bool) *atomic.Pointer[[]layoutEntry] {
	if inJSON {
		return &p.jsonLayout
	}
	return &p.layout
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

var errMissing = errors.New(`it is missing; load it, or tag it everwarm:"optional" or msgpack:"-"`)

// fieldsByName reads the rest of a map, after the entries in read, by looking up each
// key. If no field is missing, it saves the layout for the next map.
func (d *decoder) fieldsByName(p *plan, at unsafe.Pointer, read []layoutEntry, n, depth int) error {
	const maxEntries, maxKey = 2048, 256
	remember := n <= maxEntries
	layout := slices.Clip(read)
	found := make(map[*field]bool, len(p.fields)) // true if by its preferred name
	for _, s := range read {
		found[s.field] = s.preferred
	}
	inJSON := d.inJSON()
	for left := n - len(read); left > 0; left-- {
		start := d.pos
		notes := d.enterColumn(left, depth)
		name := d.peek()
		if notes > 0 && remember {
			const binHeader = 2
			layout = append(layout, layoutEntry{key: strings.Clone(d.src[start : start+binHeader+len(name.s)]), note: true})
		}
		key, err := d.skip(depth)
		if err != nil {
			return err
		}
		var f *field
		var preferred bool
		if name.class == str {
			f, preferred = p.lookup(name.s, inJSON)
		}
		switch earlier, again := found[f]; {
		case f == nil:
		case !again:
			found[f] = preferred
		case earlier == preferred:
			return errorAt("."+f.name, errors.New("two names in the value match it"))
		case preferred:
			found[f], remember = true, false
			f.plan.reflect(f.at(at, true)).SetZero()
		default:
			f = nil
		}
		if err := d.field(f, at, depth); err != nil {
			return err
		}
		left -= d.leaveColumn(notes)
		if remember = remember && len(key) <= maxKey; remember {
			layout = append(layout, newLayoutEntry(key, f, preferred, notes > 0))
		}
	}
	for i := range p.fields {
		// An embedded pointer stays nil if none of its fields came.
		f := &p.fields[i]
		if _, came := found[f]; !came && !f.optional && f.at(at, false) != nil {
			return errorAt("."+f.name, errMissing)
		}
	}
	if remember {
		p.savedLayout(d.inJSON()).Store(&layout)
	}
	return nil
}

func (d *decoder) field(f *field, base unsafe.Pointer, depth int) error {
	if f == nil {
		_, err := d.skip(depth)
		return err
	}
	if err := d.columnValue(f.plan, f.at(base, true), depth); err != nil {
		return errorAt("."+f.name, err)
	}
	return nil
}
