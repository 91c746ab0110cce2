package envelope

import "fmt"

// HeaderSize is what an envelope adds to its payload.
const HeaderSize = 64

const magic = "\x9d\xa3ew1" // an array of 13, then the format's name

// Where each item of the header starts. All but the first two begin with their msgpack code.
const (
	flagsAt      = 5
	copiesAt     = 6
	versionAt    = 7
	loadedAt     = 16
	usedAt       = 25
	tookAt       = 34
	generationAt = 39
	ttlAt        = 44
	maxStaleAt   = 49
	retainAt     = 54
	checksumAt   = 59
)

const (
	absentFlag byte = 1 << iota
	compressedFlag
	markedFlag
	voidFlag
	pinnedFlag

	allFlags = absentFlag | compressedFlag | markedFlag | voidFlag | pinnedFlag
)

// A commit's mark is in the two highest bits of the time that the load took, and not in the
// flags. To a reader that does not know them, the load seems to have begun earlier, which is safe.
const (
	changedBit   = 1 << 31 // a commit has marked the value, and its lag counts from the version
	sinceLoadBit = 1 << 30 // its lag counts from the start of its load instead
	maxTook      = sinceLoadBit - 1
)

// Lua returns the layout of the header as Lua declarations, for the scripts
// that slice it. A position counts from 1, and is that of the item's number,
// after its msgpack code. HEADER_END and AFTER_HEADER are offsets for GETRANGE.
func Lua() string {
	escaped := ""
	for _, b := range []byte(magic) {
		escaped += fmt.Sprintf(`\%03d`, b)
	}
	return fmt.Sprintf(`local MAGIC, HEADER_SIZE, HEADER_END, AFTER_HEADER = '%s', %d, '%d', '%d'
local FLAGS, COPIES, VERSION, LOADED, USED, TOOK, CHECKSUM = %d, %d, %d, %d, %d, %d, %d
local ABSENT, MARKED, VOID, PINNED = %d, %d, %d, %d
local CHANGED, SINCE_LOAD = %d, %d -- in the first byte of TOOK
local UINT64 = '\%d'
`, escaped, HeaderSize, HeaderSize-1, HeaderSize,
		flagsAt+1, copiesAt+1, versionAt+2, loadedAt+2, usedAt+2, tookAt+2, checksumAt+2,
		absentFlag, markedFlag, voidFlag, pinnedFlag, changedBit>>24, sinceLoadBit>>24, codeUint64)
}
