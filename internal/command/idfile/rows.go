package idfile

import (
	"encoding/csv"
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

// cell returns the cell in a column, or "" if the row is too short.
func (r row) cell(column int) string {
	if column < len(r.cells) {
		return r.cells[column]
	}
	return ""
}

// nonEmpty counts the cells that are not empty.
func (r row) nonEmpty() (n int) {
	for _, cell := range r.cells {
		if cell != "" {
			n++
		}
	}
	return n
}

// rowReader reads the rows of a file with encoding/csv.
type rowReader struct {
	input   *normalizer
	records *csv.Reader
}

func newRowReader(r io.Reader, delimiter string) *rowReader {
	input := newNormalizer(r, delimiter)
	records := csv.NewReader(input)
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = rune(delimiter[0]), -1, true
	return &rowReader{input: input, records: records}
}

// next returns the next row that is not blank, or io.EOF. Its cells are valid until the next call.
func (r *rowReader) next() (row, error) {
	for {
		cells, err := r.records.Read()
		if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
			// Text after a closing quote is the only fault that the normalizer lets through.
			extra, _, _ := strings.Cut(string(r.input.line[malformed.Column:]), string(r.records.Comma))
			return row{}, row{line: malformed.StartLine}.errorf(`%.60q follows a closing quote; inside quotes, write a quote as ""`, trim(extra))
		} else if err != nil {
			return row{}, err
		}
		for i, cell := range cells {
			cells[i] = trim(cell)
		}
		line, _ := r.records.FieldPos(0)
		if next := (row{line: line, cells: cells}); next.nonEmpty() > 0 {
			return next, nil
		}
	}
}

// trim drops the spaces around a cell. It also drops byte order marks and
// zero-width spaces, which are left behind when text is pasted or files are joined.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
}
