package room

import (
	"hash/maphash"
	"math"
)

const (
	refusalSlots = 1 << 18
	countMask    = 0xf
)

// refusals counts how often each key has been turned away lately. It takes 1 MB from the
// first refusal on, and forgets a key when another takes its slot.
type refusals struct {
	seed  maphash.Seed
	slots []uint32 // a part of the key's hash, with the count in its low bits
}

// find returns a key's slot, and what that should hold for it.
func (r *refusals) find(key string) (slot *uint32, entry uint32) {
	hash := maphash.String(r.seed, key)
	slot, entry = &r.slots[hash%refusalSlots], uint32(hash>>32)&^countMask
	if *slot&^countMask == entry {
		entry = *slot
	}
	return slot, entry
}

func (r *refusals) add(key string) {
	if r.slots == nil {
		r.seed, r.slots = maphash.MakeSeed(), make([]uint32, refusalSlots)
	}
	slot, entry := r.find(key)
	if entry&countMask < countMask {
		entry++
	}
	*slot = entry
}

// allowance returns the share of an allowance that a key may use: 1/2, then 3/4, 7/8 and so on.
func (r *refusals) allowance(key string) float64 {
	var entry uint32
	if r.slots != nil {
		_, entry = r.find(key)
	}
	return 1 - math.Ldexp(0.5, -int(entry&countMask))
}
