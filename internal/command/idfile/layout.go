package idfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// layout says where a file's ids are.
type layout struct {
	key       cachekey.Shape
	delimiter string
	headerEnd int   // the last line of the titles and the header; the ids come after it
	columns   []int // the key's columns: one for each part, or one for the whole key
	width     int   // how many columns may hold a value
	padding   int   // how many empty cells may follow those columns
}

// maxHeading is how many rows may be skipped as titles and a header when no row names the key.
const maxHeading = 5

// detectLayout works out from the start of a file where its ids are.
func (spec columnSpec) detectLayout(head []byte) (layout, error) {
	s, err := spec.detectDelimiter(head)
	if err != nil {
		return layout{}, err
	}
	l := layout{key: spec.key, delimiter: s.delimiter, columns: spec.numbers, width: 1}
	if s.declared {
		l.headerEnd = 1
	}
	header := slices.IndexFunc(s.rows, spec.isHeader)
	switch {
	case header >= 0:
		return spec.layoutWithHeader(l, s.rows, header)
	case len(s.rows) > 0 && spec.named:
		return l, s.rows[0].errorf("no header has the columns %q; this row has %.40q", spec.headers[0], firstCells(s.rows[0].cells))
	case len(s.rows) > 0:
		return spec.layoutWithoutHeader(l, s)
	case !errors.Is(s.err, io.EOF):
		return l, s.err
	case len(head) == headSize:
		return l, errors.New("line 1: the first 64 KB hold no row")
	default:
		return l, nil
	}
}

// layoutWithHeader completes the layout of a file in which rows[at] names the key's columns.
func (spec columnSpec) layoutWithHeader(l layout, rows []row, at int) (layout, error) {
	header, data := rows[at], rows[at+1:]
	l.headerEnd, l.width = header.line, len(header.cells)
	if l.columns == nil {
		l.columns = spec.match(header)
		for _, column := range l.columns {
			name := header.cells[column]
			if slices.ContainsFunc(header.cells[column+1:], func(cell string) bool { return foldName(cell) == foldName(name) }) {
				return l, header.errorf("two columns are named %.60q; pick one by its number with --column", name)
			}
		}
	}
	if i := slices.IndexFunc(data, spec.isHeader); i >= 0 && header.nonEmpty() == 1 && data[i].nonEmpty() > 1 {
		return l, header.errorf("this or line %d could be the header; remove the title", data[i].line)
	}
	for _, above := range rows[:at] {
		isID := l.holdsID(above)
		if !isID && !allText(spec.key) && above.nonEmpty() == 1 {
			isID = layout{key: spec.key, columns: []int{0}}.holdsID(above) // a list of ids may have been pasted above the table
		}
		if !isID {
			continue
		}
		if !allText(spec.key) {
			return l, above.errorf("this could be an id, but it is above the header on line %d; move or remove it", header.line)
		}
		// Any words could be a text id. The row counts as a title only if it has
		// fewer cells than the header, or the caller named the header.
		if !spec.named && above.nonEmpty() >= header.nonEmpty() {
			return l, above.errorf("this could be a title or an id; if line %d is the header, remove the title or name the key's columns with --column",
				header.line)
		}
	}
	if l.padding = max(0, minWidth(data)-l.width); l.width == 1 {
		l.padding = maxRow
	}
	return l, nil
}

// layoutWithoutHeader completes the layout of a file in which no row names the key's columns.
func (spec columnSpec) layoutWithoutHeader(l layout, s sample) (layout, error) {
	// table is the rows that decide the width: the data, and the row above it if that looks like its header.
	data, table := s.rows, s.rows
	// Rows of words above the first id are titles or a header. With a text key they could be ids, so none is skipped.
	if first := slices.IndexFunc(s.rows, spec.mayHoldID); first > 0 && first <= maxHeading && !allText(spec.key) {
		l.headerEnd, data, table = s.rows[first-1].line, s.rows[first:], s.rows[first:]
		if len(s.rows[first-1].cells) == len(data[0].cells) || s.rows[first-1].nonEmpty() < data[0].nonEmpty() {
			table = s.rows[first-1:]
		}
	}
	l.width = len(table[0].cells)
	if l.columns == nil {
		column := slices.IndexFunc(data[0].cells, func(cell string) bool { return cell != "" })
		if i := slices.IndexFunc(table, func(r row) bool { return r.nonEmpty() > 1 }); i >= 0 {
			return l, spec.severalColumnsError(l, table[i])
		}
		l.columns, l.width, l.padding = []int{column}, column+1, maxRow
	} else if len(l.columns) == 1 && l.delimiter == "," && !s.declared && len(table) == len(data) {
		if i := slices.IndexFunc(data, func(r row) bool { return len(r.cells) > 1 }); i >= 0 && !slices.ContainsFunc(data, isNotGroupedNumber) {
			return l, data[i].errorf("%.60q could be one number or several columns; remove the separators, or add a header", strings.Join(data[i].cells, ","))
		}
	}
	if allText(spec.key) && (spec.numbers == nil || l.width > 1) && spec.startsWithHeading(data) {
		return l, data[0].errorf("%.60q could be a heading or an id; pass the header's name as --column, or put the header %q right above the ids",
			strings.Join(data[0].cells, l.delimiter), strings.Join(spec.headers[0], l.delimiter))
	}
	return l, nil
}

// severalColumnsError explains that nothing says which of a row's columns holds the ids.
func (spec columnSpec) severalColumnsError(l layout, r row) error {
	text := strings.Join(r.cells, l.delimiter)
	if isScientific(text) {
		return r.errorf("%w", checkNotMangled(text))
	}
	hint := fmt.Sprintf("put an id that holds %q in quotes", l.delimiter)
	if !allText(spec.key) {
		hint = "write numbers without separators"
	}
	return r.errorf("%.60q has several columns, and no header names %s; pick with --column, or %s", text, strings.Join(spec.headers[0], " and "), hint)
}

// mayHoldID reports whether a cell could be a number, a UUID or a day, even a mistyped
// one: it starts with a digit, or is one word with a digit, or is long hex, or is a day that starts with a word.
func (spec columnSpec) mayHoldID(r row) bool {
	pattern, days := regexp.MustCompile(`^\W*\d|^\S*\d\S*$|[[:xdigit:]]{8}-?[[:xdigit:]]{4}`), newDayParser(dayFirst)
	like := func(cell string) bool {
		_, err := days.parse(cell)
		return pattern.MatchString(cell) || err == nil && hasDate(spec.key)
	}
	if spec.numbers != nil {
		return slices.ContainsFunc(spec.numbers, func(column int) bool { return like(r.cell(column)) })
	}
	return slices.ContainsFunc(r.cells, like)
}

// isNotGroupedNumber reports whether a row is anything but a number such as 1,234.
func isNotGroupedNumber(r row) bool {
	return !regexp.MustCompile(`^[-+]?\d{1,3}(,\d{3})*$`).MatchString(strings.Join(r.cells, ","))
}

// startsWithHeading reports whether the first few rows of text look like a title
// or a header: they share a trait, such as having no digit, that no later row has.
func (spec columnSpec) startsWithHeading(rows []row) bool {
	idWord := regexp.MustCompile(`(?i)(^|[\W_])(id|key)s?$`)
	for _, trait := range []func(string) bool{
		func(text string) bool { return !strings.ContainsAny(text, "0123456789") },
		func(text string) bool { return strings.Contains(text, " ") },
		func(text string) bool { return strings.Contains(foldName(text), foldName(spec.headers[0][0])) },
		idWord.MatchString,
	} {
		has := func(r row) bool { return trait(strings.Trim(strings.Join(r.cells, ","), ",")) }
		n := slices.IndexFunc(rows, func(r row) bool { return !has(r) })
		if n > 0 && n <= maxHeading && len(rows)-n >= 2 && !slices.ContainsFunc(rows[n:], has) {
			return true
		}
	}
	return false
}

// minWidth returns the fewest cells in any of the rows.
func minWidth(rows []row) int {
	if len(rows) == 0 {
		return 0
	}
	return len(slices.MinFunc(rows, func(a, b row) int { return len(a.cells) - len(b.cells) }).cells)
}

// firstCells returns as many cells as an error message should quote.
func firstCells(cells []string) []string { return cells[:min(len(cells), 10)] }
