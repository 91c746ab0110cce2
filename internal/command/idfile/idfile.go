// Package idfile reads ids from the files that people export from spreadsheets.
// A file that could be read in two ways is refused, with the line and the cause.
package idfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/everwarm/everwarm/internal/cachekey"
)

const (
	maxInput = 256 << 20
	maxRow   = 1 << 20
	maxIDs   = 5_000_000
	// The layout is detected from the start of the file: at most this many bytes and rows.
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
	spec, err := newColumnSpec(key, columns)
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
	l, err := spec.detectLayout(head)
	if err != nil {
		return nil, err
	}
	return l.read(text)
}

func (l layout) read(text io.Reader) ([]string, error) {
	ways, count, lastLine := newReadings(l), 0, 0
	for rows := newRowReader(text, l.delimiter); ; {
		next, err := rows.next()
		switch way := ways.possible[0]; {
		case errors.Is(err, io.EOF) && l.width > 1 && count > 1 && isTotal(way.last):
			return nil, row{line: lastLine}.errorf("%q could be a total or an id; remove the row, or move it up if it is an id", way.last)
		case errors.Is(err, io.EOF) && ways.doubt != nil:
			return nil, ways.doubt
		case errors.Is(err, io.EOF):
			return way.ids.distinct(), nil
		case err != nil:
			return nil, err
		case next.line <= l.headerEnd:
			continue
		case count == maxIDs:
			return nil, next.errorf("the input has more than the limit of 5 million rows; split it")
		}
		if err := ways.add(l, next); err != nil {
			return nil, err
		}
		count, lastLine = count+1, next.line
	}
}
