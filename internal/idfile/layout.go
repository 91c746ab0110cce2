package idfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// maxHeading is the most rows that are taken for titles and a header by their looks alone.
const maxHeading = 5

// layout works out from the start of a file where its ids are.
func (q request) layout(head []byte) (layout, error) {
	s, err := q.sample(head)
	if err != nil {
		return layout{}, err
	}
	l := layout{key: q.key, delimiter: s.delimiter, columns: q.numbers, width: 1}
	if s.declared {
		l.skip = 1
	}
	header := slices.IndexFunc(s.rows, q.isHeader)
	switch {
	case header >= 0:
		return q.underHeader(l, s.rows, header)
	case len(s.rows) > 0 && q.named:
		return l, s.rows[0].errorf("no header has the columns %q; this row has %.40q", q.headers[0], shown(s.rows[0].cells))
	case len(s.rows) > 0:
		return q.withoutHeader(l, s)
	case !errors.Is(s.err, io.EOF):
		return l, s.err
	case len(head) == headSize:
		return l, errors.New("line 1: the first 64 KB hold no row")
	default:
		return l, nil
	}
}

// underHeader lays out a file in which rows[at] names the key's columns.
func (q request) underHeader(l layout, rows []row, at int) (layout, error) {
	header, data := rows[at], rows[at+1:]
	l.skip, l.width = header.line, len(header.cells)
	if l.columns == nil {
		l.columns = q.match(header)
		for _, column := range l.columns {
			name := header.cells[column]
			if slices.ContainsFunc(header.cells[column+1:], func(cell string) bool { return fold(cell) == fold(name) }) {
				return l, header.errorf("two columns are named %.60q; pick one by its number with --column", name)
			}
		}
	}
	if i := slices.IndexFunc(data, q.isHeader); i >= 0 && header.filled() == 1 && data[i].filled() > 1 {
		return l, header.errorf("this or line %d could be the header; remove the title", data[i].line)
	}
	for _, above := range rows[:at] {
		_, err := l.parse(above)
		if err != nil && !allText(q.key) && above.filled() == 1 {
			_, err = q.key.Parse(above.cells[0]) // a list of ids may have been pasted above the table
		}
		if err != nil {
			continue
		}
		if !allText(q.key) {
			return l, above.errorf("this could be an id, but it is above the header on line %d; move or remove it", header.line)
		}
		// Text could be anything, so only its shape or the caller's word makes it a title.
		if !q.named && above.filled() >= header.filled() {
			return l, above.errorf("this could be a title or an id; if line %d is the header, remove the title or name the key's columns with --column",
				header.line)
		}
	}
	if l.spare = max(0, narrowest(data)-l.width); l.width == 1 {
		l.spare = maxRow
	}
	return l, nil
}

// withoutHeader lays out a file in which no row names the key's columns.
func (q request) withoutHeader(l layout, s sample) (layout, error) {
	data, shaping := s.rows, s.rows
	// Words above the first id are a title or a header, unless an id is words too.
	if first := slices.IndexFunc(s.rows, q.mayHoldID); first > 0 && first <= maxHeading && !allText(q.key) {
		l.skip, data, shaping = s.rows[first-1].line, s.rows[first:], s.rows[first:]
		if len(s.rows[first-1].cells) == len(data[0].cells) || s.rows[first-1].filled() < data[0].filled() {
			shaping = s.rows[first-1:]
		}
	}
	l.width = len(shaping[0].cells)
	if l.columns == nil {
		column := slices.IndexFunc(data[0].cells, func(cell string) bool { return cell != "" })
		if i := slices.IndexFunc(shaping, func(r row) bool { return r.filled() > 1 }); i >= 0 {
			return l, q.severalColumns(l, shaping[i])
		}
		l.columns, l.width, l.spare = []int{column}, column+1, maxRow
	} else if len(l.columns) == 1 && l.delimiter == "," && !s.declared && len(shaping) == len(data) {
		if i := slices.IndexFunc(data, func(r row) bool { return len(r.cells) > 1 }); i >= 0 && !slices.ContainsFunc(data, notGrouped) {
			return l, data[i].errorf("%.60q could be one number or several columns; remove the separators, or add a header", strings.Join(data[i].cells, ","))
		}
	}
	if allText(q.key) && (q.numbers == nil || l.width > 1) && q.startsWithHeading(data) {
		return l, data[0].errorf("%.60q could be a heading or an id; pass the header's name as --column, or put the header %q right above the ids",
			strings.Join(data[0].cells, l.delimiter), strings.Join(q.headers[0], l.delimiter))
	}
	return l, nil
}

func (q request) severalColumns(l layout, r row) error {
	text := strings.Join(r.cells, l.delimiter)
	if isScientific(text) {
		return r.errorf("%w", checkIntact(text))
	}
	hint := fmt.Sprintf("put an id that holds %q in quotes", l.delimiter)
	if !allText(q.key) {
		hint = "write numbers without separators"
	}
	return r.errorf("%.60q has several columns, and no header names %s; pick with --column, or %s", text, strings.Join(q.headers[0], " and "), hint)
}

// mayHoldID reports whether a cell could be a number or a UUID, even a mistyped
// one: it starts with a digit, or is one word with a digit, or is long hex.
func (q request) mayHoldID(r row) bool {
	like := regexp.MustCompile(`^\W*\d|^\S*\d\S*$|[[:xdigit:]]{8}-?[[:xdigit:]]{4}`).MatchString
	if q.numbers != nil {
		return slices.ContainsFunc(q.numbers, func(column int) bool { return like(r.cell(column)) })
	}
	return slices.ContainsFunc(r.cells, like)
}

// notGrouped reports whether a row is anything but a number such as 1,234.
func notGrouped(r row) bool {
	return !regexp.MustCompile(`^[-+]?\d{1,3}(,\d{3})*$`).MatchString(strings.Join(r.cells, ","))
}

// startsWithHeading reports whether the first few rows of text stand apart from
// all the others, in a way that titles and headers do.
func (q request) startsWithHeading(rows []row) bool {
	idWord := regexp.MustCompile(`(?i)(^|[\W_])(id|key)s?$`)
	for _, trait := range []func(string) bool{
		func(text string) bool { return !strings.ContainsAny(text, "0123456789") },
		func(text string) bool { return strings.Contains(text, " ") },
		func(text string) bool { return strings.Contains(fold(text), fold(q.headers[0][0])) },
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

// narrowest returns the fewest cells in any of the rows.
func narrowest(rows []row) int {
	if len(rows) == 0 {
		return 0
	}
	return len(slices.MinFunc(rows, func(a, b row) int { return len(a.cells) - len(b.cells) }).cells)
}

func shown(cells []string) []string { return cells[:min(len(cells), 10)] }
