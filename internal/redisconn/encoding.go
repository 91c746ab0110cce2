package redisconn

import (
	"crypto/rand"
	"encoding/binary"
	"strconv"

	"github.com/everwarm/everwarm/pkg/envelope"
)

// These are the Go halves of the functions in lua/prelude.lua. Numbers are big-endian.

// ReadTime reads the time at the start of s.
func ReadTime(s string) envelope.Time { return envelope.Time(binary.BigEndian.Uint64([]byte(s[:8]))) }

// Pack32 returns a number as 4 bytes.
func Pack32(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }

// Read32 reads the number at the start of s.
func Read32(s string) uint32 { return binary.BigEndian.Uint32([]byte(s[:4])) }

// ParseInt reads a decimal number from Redis. Anything else reads as zero.
func ParseInt(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}

// NewToken returns a name that no other holder of a lease or lock has.
func NewToken() string { return rand.Text()[:16] }
