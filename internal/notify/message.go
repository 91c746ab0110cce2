package notify

import (
	_ "embed" // for the scripts
	"encoding/binary"
	"strings"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Lua declares the functions with which a script announces changes to keys.
//
//go:embed announce.lua
var Lua string

// A message on a dataset's channel starts with one of these.
const (
	// keysMessage goes on with a record for each key: the Kind (1 byte), the
	// version (7 bytes), the length of the rest (2 bytes), and the id. After
	// the id, an Extended record has a NUL, the Loaded time of the envelope
	// that was replaced (8 bytes), and the new header. A Released record may
	// have a NUL and an envelope.
	keysMessage = "k"
	// generationMessage goes on with Generation.Current and Generation.Stale, of
	// 4 bytes each. The second release leaves Stale out when it is zero. After a
	// commit's mark, the list of such marks follows.
	generationMessage = "g"
	// stateMessage has no body. It says that the dataset's state must be read now.
	stateMessage = "s"
	// resetMessage has no body. Like any message that is not known, it says that any key may have changed.
	resetMessage = "r"
)

// Kind says what has happened to a key.
type Kind uint8

const (
	// Removed means that earlier values must never be served again.
	Removed Kind = iota
	// Superseded means that there is a newer value, or soon will be. An earlier
	// one is still better than none.
	Superseded
	// Extended means that the same bytes have a new header, from another load, a commit's mark or a change to a board.
	Extended
	// Released means that a load has ended. It is only for those who wait, and outdates nothing.
	Released
	// Confirmed means that Redis has stored a value that this process's readers were given
	// early. Such an announcement never leaves the process.
	Confirmed
)

// Announcement says what has happened to one key.
type Announcement struct {
	Kind    Kind
	ID      string
	Version envelope.Time
	// Estimated says that Version is from this process's clock. Such an announcement never leaves the process.
	Estimated bool

	// Raw is the new header for Extended. For Released it may be the envelope that was stored.
	Raw string
	// Replaced is, for Extended, the Loaded time of the envelope that had the same bytes.
	Replaced envelope.Time
}

// IsMark reports whether a commit has marked a value or moved a board's members, and no load has been stored.
func (a *Announcement) IsMark() bool {
	if a.Kind != Extended {
		return false
	}
	h, err := envelope.ParseHeader(a.Raw)
	return err == nil && h.Loaded == a.Replaced
}

// parseKeys reads the records of a keysMessage, and reports whether it understood them all.
func parseKeys(records string) ([]Announcement, bool) {
	const fixed, versionMask = 10, 1<<56 - 1
	all := make([]Announcement, 0, min(len(records)/fixed, 16))
	for len(records) >= fixed {
		end := fixed + int(binary.BigEndian.Uint16([]byte(records[8:fixed])))
		if end > len(records) || Kind(records[0]) > Released {
			return all, false
		}
		a := Announcement{Kind: Kind(records[0]), ID: records[fixed:end], Version: redisconn.ReadTime(records) & versionMask}
		a.ID, a.Raw, _ = strings.Cut(a.ID, "\x00")
		if a.Kind == Extended {
			if len(a.Raw) != 8+envelope.HeaderSize {
				return all, false
			}
			a.Replaced, a.Raw = redisconn.ReadTime(a.Raw), a.Raw[8:]
		}
		all, records = append(all, a), records[end:]
	}
	return all, records == ""
}

// parseGeneration reads the body of a generationMessage.
func parseGeneration(body string) (g envelope.Generation, changes string, ok bool) {
	switch {
	case len(body) == 4:
		return envelope.Generation{Current: redisconn.Read32(body)}, "", true
	case len(body) >= 8:
		return envelope.Generation{Current: redisconn.Read32(body), Stale: redisconn.Read32(body[4:])}, body[8:], true
	}
	return g, "", false
}
