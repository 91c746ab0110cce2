package redisconn

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"unsafe"
)

// maxPassed is the most bytes of long values that are read in vain. Past it, a new connection is cheaper.
const maxPassed = 4 * MaxBytes

var errLongReply = errors.New("the reply is too long")

// mgetReply parses the reply to MGET as it arrives, so that it never holds a value that is
// past its limit. The client would otherwise read all values before anybody saw their sizes.
type mgetReply struct {
	gets   []Get
	values []Value

	begun   bool   // the list's own line has been read
	refused bool   // the reply is something else, such as an error
	line    []byte // the start of a line
	left    int    // the bytes still to come of the current value and its line end
	passed  int    // the bytes of the values that were past their limits
	kept    []byte // that value so far; nil if it is being passed over
}

// Write takes the next bytes of the reply.
func (m *mgetReply) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && !m.refused; {
		if m.left > 0 {
			n := min(m.left, len(rest))
			m.took(copy(m.room(), rest[:n]), n)
			rest = rest[n:]
			continue
		}
		part, after, ended := bytes.Cut(rest, []byte("\n"))
		m.line, rest = append(m.line, part...), after
		if ended {
			m.parseLine(bytes.TrimSuffix(m.line, []byte("\r")))
			m.line = m.line[:0]
		}
	}
	if m.passed > maxPassed {
		return 0, errLongReply
	}
	return len(p), nil
}

// ReadFrom is Write for the bytes of r. The client hands over each value in that way,
// so it is read straight into its place.
func (m *mgetReply) ReadFrom(r io.Reader) (int64, error) {
	value, ok := r.(*io.LimitedReader)
	if !ok || m.left == 0 || value.N != int64(m.left) {
		return io.Copy(struct{ io.Writer }{m}, r)
	}
	if m.kept == nil {
		n, err := io.Copy(io.Discard, value)
		m.took(0, int(n))
		return n, err
	}
	n, err := io.ReadFull(value, m.room())
	m.took(n, n)
	return int64(n), err
}

func (m *mgetReply) parseLine(line []byte) {
	kind := line[:min(len(line), 1)]
	n := 0
	if len(line) > 1 {
		n, _ = strconv.Atoi(string(line[1:]))
	}
	switch {
	case !m.begun:
		m.begun, m.refused = true, string(kind) != "*" || n != len(m.gets)
	case string(kind) == "_", string(kind) == "$" && n < 0:
		m.values = append(m.values, Value{})
	case string(kind) != "$":
		m.refused = true
	case n > m.gets[len(m.values)].Limit:
		m.left, m.passed = n+len("\r\n"), m.passed+n
	default:
		m.left = n + len("\r\n")
		m.kept = make([]byte, 0, m.left)
	}
}

// room returns the part of the current value that is still to be filled.
func (m *mgetReply) room() []byte { return m.kept[len(m.kept):cap(m.kept)] }

// took records that so many bytes of the current value have been kept, and so many read.
func (m *mgetReply) took(kept, read int) {
	m.kept, m.left = m.kept[:len(m.kept)+kept], m.left-read
	switch {
	case m.left > 0:
	case m.kept == nil:
		m.values = append(m.values, Value{Cut: true})
	default:
		m.values = append(m.values, Value{Raw: unsafe.String(&m.kept[0], len(m.kept)-len("\r\n"))})
		m.kept = nil
	}
}

// complete reports whether the reply has given a value for each key.
func (m *mgetReply) complete() bool { return !m.refused && len(m.values) == len(m.gets) }
