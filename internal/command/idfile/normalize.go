package idfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// normalizer turns CSV as people write it into the strict form that
// encoding/csv reads, and enforces the size limits. It ends every line with LF,
// drops the spaces around a quoted cell, and quotes a cell such as 12" pizza.
//
// The library's own lenient options would misread files: with LazyQuotes a stray
// quote swallows the rows below it, and TrimLeadingSpace swallows tab delimiters.
type normalizer struct {
	lines *bufio.Scanner
	cell  *regexp.Regexp // matches one cell that is not empty

	line   []byte // the current line, normalized
	unread []byte // the part of it that Read has not returned yet

	lineNumber, size  int  // how much of the input has been read
	rowLine, rowStart int  // the same, at the start of the current row
	inQuotes          bool // the current line ends inside a quoted cell
}

func newNormalizer(r io.Reader, delimiter string) *normalizer {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, headSize), maxRow)
	lines.Split(splitLines)
	return &normalizer{lines: lines, cell: regexp.MustCompile(fmt.Sprintf(` *"(?:[^"]|"")*(?:"[^%[1]s]*|$)|[^%[1]s]+`, delimiter))}
}

// Read returns at most one line, so n.line is always the line that the caller is parsing.
func (n *normalizer) Read(p []byte) (int, error) {
	if len(n.unread) == 0 {
		if err := n.scan(); err != nil {
			return 0, err
		}
		n.line = append(n.appendNormalized(n.line[:0], n.lines.Bytes()), '\n')
		n.unread = n.line
	}
	copied := copy(p, n.unread)
	n.unread = n.unread[copied:]
	return copied, nil
}

// scan moves to the input's next line.
func (n *normalizer) scan() error {
	more := n.lines.Scan()
	n.lineNumber++
	n.size += len(n.lines.Bytes()) + 1
	if !n.inQuotes {
		n.rowLine, n.rowStart = n.lineNumber, n.size
	}
	switch err := n.lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d: it is longer than the limit of 1 MB", n.lineNumber)
	case err != nil:
		return err
	case n.inQuotes && (!more || n.size-n.rowStart > maxRow):
		return fmt.Errorf("line %d: a quote is never closed", n.rowLine)
	case !more:
		return io.EOF
	case n.size > maxInput:
		return errors.New("the input is larger than the limit of 256 MB; split it")
	}
	return nil
}

func (n *normalizer) appendNormalized(out, line []byte) []byte {
	switch {
	case bytes.IndexByte(line, '"') < 0:
		return append(out, line...)
	case n.inQuotes:
		// The line continues a quoted cell, so it is read as if it opened one.
		return append(out, n.cell.ReplaceAllStringFunc(`"`+string(line), n.normalizeCell)[1:]...)
	default:
		return append(out, n.cell.ReplaceAllStringFunc(string(line), n.normalizeCell)...)
	}
}

func (n *normalizer) normalizeCell(cell string) string {
	if strings.HasPrefix(strings.TrimLeft(cell, " "), `"`) {
		n.inQuotes = strings.Count(cell, `"`)%2 == 1
		return trim(cell)
	}
	return `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
}

// splitLines ends a line at LF, CRLF or CR.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	switch end := bytes.IndexAny(data, "\r\n"); {
	case end < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case end < 0, end == len(data)-1 && data[end] == '\r' && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	default:
		return end + 1, data[:end], nil
	}
}
