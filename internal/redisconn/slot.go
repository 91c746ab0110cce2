package redisconn

import (
	"strings"
)

// slots is the number of hash slots in a Redis Cluster.
const slots = 16384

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
	return int(crc % slots)
}
