// Package idfile reads ids from the files that people export from spreadsheets.
// What it cannot read with certainty, it refuses with the line and the cause.
package idfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/everwarm/everwarm/internal/cachekey"
)

const (
	maxInput = 256 << 20
	maxRow   = 1 << 20
	maxIDs   = 5_000_000
	// The layout is worked out from this much of the start.
	headSize = 64 << 10
	headRows = 100
)

// Read returns the canonical ids in r, each once and in order, or an error and
// no ids. The input may have up to 5 million rows and 256 MB.
//
// columns picks the column of each part of the key, by its header or by its
// number from 1. Without it, the columns named like the parts are used, and a
// file of one column needs no header. One column may also hold all the parts, as
// in eu/de. Spaces around a cell are dropped, even in quotes.
func Read(r io.Reader, key cachekey.Shape, columns []string) ([]string, error) {
	want, err := newRequest(key, columns)
	if err != nil {
		return nil, err
	}
	text := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), headSize)
	head, err := text.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if bytes.IndexByte(head, 0) >= 0 {
		return nil, errors.New("this is not a text file; save a workbook as CSV UTF-8")
	}
	l, err := want.layout(head)
	if err != nil {
		return nil, err
	}
	var ids idList
	lastID, lastLine := "", 0
	for rows := newRowReader(text, l.delimiter); ; {
		next, err := rows.next()
		switch {
		case errors.Is(err, io.EOF) && l.width > 1 && ids.count > 1 && isTotal(lastID):
			return nil, row{line: lastLine}.errorf("%q could be a total or an id; remove the row, or move it up if it is an id", lastID)
		case errors.Is(err, io.EOF):
			return ids.distinct(), nil
		case err != nil:
			return nil, err
		case next.line <= l.skip:
			continue
		case ids.count == maxIDs:
			return nil, next.errorf("the input has more than the limit of 5 million rows; split it")
		}
		id, err := l.id(next)
		if err != nil {
			return nil, next.errorf("%w", err)
		}
		ids.add(id)
		lastID, lastLine = id, next.line
	}
}

// layout says where a file's ids are.
type layout struct {
	key       cachekey.Shape
	delimiter string
	skip      int   // the last line of the titles and the header
	columns   []int // one for each part, or one for the whole key
	width     int   // the columns that may hold something
	spare     int   // the empty cells that may follow them
}

// id returns the id in a row of data.
func (l layout) id(r row) (string, error) {
	// An unquoted delimiter in a value shifts the cells after it: 1,234 would read as 1.
	if len(r.cells) > l.width+l.spare || (row{cells: r.cells[min(l.width, len(r.cells)):]}).filled() > 0 {
		return "", fmt.Errorf("%.60q has %d columns, not %d; write numbers without separators, and put text that holds %q in quotes",
			strings.Join(r.cells, l.delimiter), len(r.cells), l.width, l.delimiter)
	}
	// Any footer would pass for text.
	if len(r.cells) == 1 && l.width > 1 && allText(l.key) {
		return "", fmt.Errorf("%.60q has 1 column, not %d; remove it, or add its other cells", r.cells[0], l.width)
	}
	return l.parse(r)
}

// parse returns the id in a row's key columns.
func (l layout) parse(r row) (string, error) {
	parts := make([]string, 0, 4)
	for _, column := range l.columns {
		if r.cell(column) == "" {
			return "", fmt.Errorf("column %d is empty", column+1)
		}
		parts = append(parts, r.cell(column))
	}
	if len(parts) < len(l.key) {
		split, err := l.key.Parts(parts[0])
		if err != nil {
			return "", err
		}
		parts = parts[:0]
		for _, part := range split {
			parts = append(parts, trim(part))
		}
	}
	for _, part := range parts {
		if err := checkIntact(part); err != nil {
			return "", err
		}
	}
	id, err := l.key.ID(parts...)
	if err != nil && strings.Trim(strings.Join(parts, ""), "0123456789.,' \u00a0\u202f") == "" {
		return "", fmt.Errorf("%w; export ids without separators or decimals", err)
	}
	return id, err
}

// checkIntact refuses what a spreadsheet makes of an id, which may still be valid text.
func checkIntact(part string) error {
	switch {
	case strings.Contains(part, "\n"):
		return fmt.Errorf("%.60q runs over several lines; check its quotes", part)
	case strings.HasPrefix(part, `="`):
		return fmt.Errorf("%.60q is a formula; export the values", part)
	case isScientific(part):
		return fmt.Errorf("%.60q is in scientific notation, which loses digits; format the column as text and export it again", part)
	}
	return nil
}

func isScientific(part string) bool {
	const digits = "0123456789"
	plus := strings.IndexByte(part, '+')
	return plus > 1 && plus < len(part)-1 && (part[plus-1] == 'E' || part[plus-1] == 'e') &&
		strings.Trim(part[:plus-1], digits+".,-") == "" && strings.Trim(part[plus+1:], digits) == ""
}

func isTotal(id string) bool {
	return slices.Contains([]string{"total", "totals", "grandtotal", "sum"}, fold(id))
}

// allText reports whether any words could be an id.
func allText(key cachekey.Shape) bool {
	for _, part := range key {
		if part.Type != cachekey.Text {
			return false
		}
	}
	return true
}
