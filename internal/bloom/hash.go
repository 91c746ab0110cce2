// Package bloom keeps a sharded, blocked Bloom filter of a dataset's ids in Redis.
//
// An id belongs to one shard, and all its bits lie in one block of that shard, so a
// check reads only BlockSize bytes. Bits are numbered as Redis numbers them: bit 0
// is the high bit of byte 0.
package bloom

import "github.com/cespare/xxhash/v2"

const (
	// Shards is the number of shards in every filter.
	Shards = 256
	// BlockSize is the length of a block in bytes.
	BlockSize = 64
	// MaxProbes is the most bits that a filter sets for one id.
	MaxProbes = 16

	blockBits     = BlockSize * 8
	positionWidth = 9 // Bits needed to name a position in a block.
	perWord       = 64 / positionWidth
)

// Hash places an id in a filter of any shape.
//
// It is a stored format: a process that hashed differently from the one that built
// a filter would take real ids for absent ones.
type Hash struct{ sum uint64 }

// Sum returns the hash of an id.
func Sum(id string) Hash { return Hash{xxhash.Sum64String(id)} }

// Shard returns the id's shard, from 0 to Shards-1.
func (h Hash) Shard() int { return int(h.sum >> 56) }

// Block picks the id's block: in a shard of n blocks, it is number Block() % n.
func (h Hash) Block() uint32 { return uint32(h.sum) }

// Bits returns independent positions in the block, each from 0 to 511. A filter uses
// the first Shape.Probes of them.
func (h Hash) Bits() [MaxProbes]uint16 {
	var bits [MaxProbes]uint16
	var word uint64
	for i := range bits {
		if i%perWord == 0 {
			word = h.word(uint64(i / perWord))
		}
		bits[i] = uint16(word % blockBits)
		word >>= positionWidth
	}
	return bits
}

// word returns output n, counting from 0, of SplitMix64 seeded with the hash.
func (h Hash) word(n uint64) uint64 {
	x := h.sum + (n+1)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// In reports whether the id may have been added to the filter that its block was
// read from. A block of the wrong length, or an impossible number of probes, rules
// nothing out.
func (h Hash) In(block string, probes int) bool {
	if len(block) != BlockSize || probes < 1 || probes > MaxProbes {
		return true
	}
	bits := h.Bits()
	for _, bit := range bits[:probes] {
		if block[bit/8]&mask(bit) == 0 {
			return false
		}
	}
	return true
}

func mask(bit uint16) byte { return 0x80 >> (bit % 8) }
