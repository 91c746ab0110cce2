package cachekey

import (
	"strconv"
	"strings"
)

// MaxCopies is the most copies that a hot key can have.
const MaxCopies = 127

// Copy returns the Redis key of copy n of a key. Copies count from 1.
func Copy(key string, n int) string { return key + ":" + strconv.Itoa(n) }

// CutCopy splits what follows a dataset's name in a Redis key into the id and
// the number of the copy, which is zero for a main key. Ids hold no colon, so
// it reports false for any other suffix: that key belongs to a longer prefix.
func CutCopy(name string) (id string, n int, ok bool) {
	id, suffix, isCopy := strings.Cut(name, ":")
	n, _ = strconv.Atoi(suffix)
	return id, n, !isCopy || (n > 0 && n <= MaxCopies && strconv.Itoa(n) == suffix)
}
