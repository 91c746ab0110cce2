package idfile

import (
	"hash/maphash"
	"strings"
)

const chunkSize = 256 << 10

// idList collects ids in half the memory that a map of strings would take. It
// packs them into large chunks, and ends each with a NUL, which no id contains.
type idList struct {
	chunks  []string
	current strings.Builder
	count   int
}

func (l *idList) add(id string) {
	if l.current.Len()+len(id) >= l.current.Cap() {
		l.chunks = append(l.chunks, l.current.String())
		l.current.Reset()
		l.current.Grow(chunkSize)
	}
	l.current.WriteString(id)
	l.current.WriteByte(0)
	l.count++
}

// distinct returns each id once, in the order of first appearance.
func (l *idList) distinct() []string {
	ids := make([]string, 0, l.count)
	// An open-addressed table of positions in ids, counted from 1.
	slots, seed := make([]uint32, 2*l.count), maphash.MakeSeed()
	for _, chunk := range append(l.chunks, l.current.String()) {
		for chunk != "" {
			var id string
			id, chunk, _ = strings.Cut(chunk, "\x00")
			slot := maphash.String(seed, id) % uint64(len(slots))
			for slots[slot] != 0 && ids[slots[slot]-1] != id {
				slot = (slot + 1) % uint64(len(slots))
			}
			if slots[slot] == 0 {
				ids = append(ids, id)
				slots[slot] = uint32(len(ids))
			}
		}
	}
	return ids
}
