package idfile

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// id checks that a row of data fits the layout, and returns its id.
func (l layout) id(r row, days dayParser) (string, error) {
	// An unquoted delimiter in a value shifts the cells after it: 1,234 would read as 1.
	if len(r.cells) > l.width+l.padding || (row{cells: r.cells[min(l.width, len(r.cells)):]}).nonEmpty() > 0 {
		return "", fmt.Errorf("%.60q has %d columns, not %d; write numbers without separators, and put text that holds %q in quotes",
			strings.Join(r.cells, l.delimiter), len(r.cells), l.width, l.delimiter)
	}
	// A footer such as "(3 rows)" would be a valid text id, so a lone cell is refused.
	if len(r.cells) == 1 && l.width > 1 && allText(l.key) {
		return "", fmt.Errorf("%.60q has 1 column, not %d; remove it, or add its other cells", r.cells[0], l.width)
	}
	return l.parse(r, days)
}

// parse returns the id in a row's key columns.
func (l layout) parse(r row, days dayParser) (string, error) {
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
	for i, part := range parts {
		err := checkNotMangled(part)
		switch {
		case err != nil:
		case l.key[i].Type == cachekey.Int:
			parts[i] = dropZeroFraction(dropGrouping(part))
		case l.key[i].Type == cachekey.Date:
			parts[i], err = days.parse(part)
		}
		if err != nil {
			return "", err
		}
	}
	id, err := l.key.ID(parts...)
	if err != nil && strings.Trim(strings.Join(parts, ""), "0123456789.,' \u00a0\u202f") == "" {
		return "", fmt.Errorf("%w; export ids without separators or decimals", err)
	}
	return id, err
}

// dropGrouping turns 1,234, 1.234, 1'234 and 1 234 into 1234, since no integer id has such a fraction.
// It leaves 7.000 and 7,000, which may be seven.
func dropGrouping(part string) string {
	at := strings.IndexAny(part, ",.'’ \u00a0\u202f")
	if at < 0 {
		return part
	}
	separator, _ := utf8.DecodeRuneInString(part[at:])
	groups := strings.Split(part, string(separator))
	first := strings.TrimLeft(groups[0], "+-")
	switch {
	case first == "" || first[0] == '0' || len(first) > 3, part[at:] == ".000", part[at:] == ",000":
		return part
	case slices.ContainsFunc(groups[1:], func(group string) bool { return len(group) != 3 }):
		return part
	}
	return strings.Join(groups, "")
}

// dropZeroFraction turns 7.0 and 7,00 into 7, as programs write a column that they hold as floats.
// It leaves 7.000, which may be seven thousand, and a number so long that a float may have rounded it.
func dropZeroFraction(part string) string {
	const exactDigits = 15
	at := strings.IndexAny(part, ".,")
	if at < 1 || at > exactDigits {
		return part
	}
	if fraction := part[at+1:]; fraction == "" || len(fraction) == 3 || strings.Trim(fraction, "0") != "" {
		return part
	}
	return part[:at]
}

// checkNotMangled refuses an id that a spreadsheet or a stray quote has damaged.
// A text key would otherwise accept it.
func checkNotMangled(part string) error {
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
	return slices.Contains([]string{"total", "totals", "grandtotal", "sum"}, foldName(id))
}

// allText reports whether every part of the key is text, so that any words could be an id.
func allText(key cachekey.Shape) bool {
	return !slices.ContainsFunc(key, func(part cachekey.Part) bool { return part.Type != cachekey.Text })
}
