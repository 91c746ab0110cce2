package hotkey

import (
	"strconv"
	"strings"
)

// Slots is the number of hash slots in a Redis Cluster.
const Slots = 16384

// Slot returns the cluster slot of a Redis key.
func Slot(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16 // CRC-16/XMODEM, a byte at a time
	for i := range len(key) {
		x := crc>>8 ^ uint16(key[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return int(crc % Slots)
}

// CopyKey returns the Redis key of copy n of key. Copies count from 1.
func CopyKey(key string, n int) string {
	return key + ":" + strconv.Itoa(n)
}

// Topology says which master serves each slot.
type Topology struct {
	Masters []string      // addresses
	Owner   [Slots]uint16 // indexes into Masters
}

// Master returns the index of the master that serves key.
func (t *Topology) Master(key string) int {
	if len(t.Masters) < 2 {
		return 0
	}
	return int(t.Owner[Slot(key)])
}

// Cover returns the fewest copies of key that put one on every master, or
// limit if even that many miss some.
func (t *Topology) Cover(key string, limit int) int {
	covered := map[int]bool{}
	for n := 1; ; n++ {
		covered[t.Master(CopyKey(key, n))] = true
		if len(covered) >= len(t.Masters) || n >= limit {
			return n
		}
	}
}

// Spread returns the keys of the copies of key, grouped by master.
func (t *Topology) Spread(key string, copies int) [][]string {
	var groups [][]string
	place := map[int]int{}
	for n := 1; n <= copies; n++ {
		copyKey := CopyKey(key, n)
		master := t.Master(copyKey)
		if _, ok := place[master]; !ok {
			place[master] = len(groups)
			groups = append(groups, nil)
		}
		groups[place[master]] = append(groups[place[master]], copyKey)
	}
	return groups
}
