package idfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// row is a record that is not blank. Its cells are unquoted and trimmed.
type row struct {
	line  int
	cells []string
}

func (r row) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %w", r.line, fmt.Errorf(format, args...))
}

// cell returns the cell in a column, which a short row leaves empty.
func (r row) cell(column int) string {
	if column < len(r.cells) {
		return r.cells[column]
	}
	return ""
}

// filled counts the cells that are not empty.
func (r row) filled() (n int) {
	for _, cell := range r.cells {
		if cell != "" {
			n++
		}
	}
	return n
}

// rowReader splits delimited text. Unlike encoding/csv, it takes spaces around
// quotes and a bare quote as in 12" pizza, without the lazy mode in which a
// stray quote swallows the rows below it.
type rowReader struct {
	lines      *bufio.Scanner
	delimiter  string
	line, size int
	cells      []string
}

func newRowReader(r io.Reader, delimiter string) *rowReader {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, headSize), maxRow)
	lines.Split(splitLines)
	return &rowReader{lines: lines, delimiter: delimiter}
}

// next returns the next row, whose cells last until the next call, or io.EOF.
func (r *rowReader) next() (row, error) {
	for {
		text, err := r.nextLine()
		if err != nil {
			return row{}, err
		}
		current := row{line: r.line, cells: r.cells[:0]}
		for more := true; more; {
			var cell string
			if quoted, ok := strings.CutPrefix(strings.TrimLeft(text, " "), `"`); ok {
				if cell, text, err = r.unquote(quoted); err != nil {
					return row{}, current.errorf("%w", err)
				}
				var after string
				if after, text, more = strings.Cut(text, r.delimiter); trim(after) != "" {
					return row{}, current.errorf(`%.60q follows a closing quote; inside quotes, write a quote as ""`, after)
				}
			} else {
				cell, text, more = strings.Cut(text, r.delimiter)
			}
			current.cells = append(current.cells, trim(cell))
		}
		if r.cells = current.cells; current.filled() > 0 {
			return current, nil
		}
	}
}

// unquote reads up to the closing quote, which may be on a later line.
func (r *rowReader) unquote(text string) (cell, rest string, err error) {
	var b strings.Builder
	for b.Len() <= maxRow {
		before, after, found := strings.Cut(text, `"`)
		b.WriteString(before)
		if !found {
			b.WriteByte('\n')
			if text, err = r.nextLine(); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return "", "", err
			}
		} else if text, found = strings.CutPrefix(after, `"`); found {
			b.WriteByte('"')
		} else {
			return b.String(), after, nil
		}
	}
	return "", "", errors.New("a quote is never closed")
}

func (r *rowReader) nextLine() (string, error) {
	more := r.lines.Scan()
	r.line++
	r.size += len(r.lines.Bytes()) + 1
	switch err := r.lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return "", fmt.Errorf("line %d: it is longer than the limit of 1 MB", r.line)
	case err != nil:
		return "", err
	case !more:
		return "", io.EOF
	case r.size > maxInput:
		return "", errors.New("the input is larger than the limit of 256 MB; split it")
	}
	return r.lines.Text(), nil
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

// trim also drops the invisible marks that pasting and joining files leave behind.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
}
