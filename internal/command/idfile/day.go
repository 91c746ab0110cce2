package idfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// dayOrder is one way to read a day such as 01/02/2027, as a layout for time.Parse.
type dayOrder string

const (
	dayFirst   dayOrder = "2 1 2006"
	monthFirst dayOrder = "1 2 2006"
)

// dayParser reads days as spreadsheets write them.
type dayParser struct {
	order dayOrder
	noise *regexp.Regexp // a weekday before the day, or midnight after it
}

func newDayParser(order dayOrder) dayParser {
	return dayParser{order, regexp.MustCompile(`(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|[\sT]0?0:00(:00(\.0+)?)?Z?$|\s12:00(:00)?[\s\pZ]?AM$`)}
}

// parse returns a day as 2027-01-31.
func (p dayParser) parse(text string) (string, error) {
	if _, err := time.Parse(time.DateOnly, text); err == nil {
		return text, nil
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune("-/.,", r) || unicode.IsSpace(r) }
	words := strings.Join(strings.FieldsFunc(p.noise.ReplaceAllString(text, ""), isSeparator), " ")
	words = strings.Replace(words, "Sept ", "Sep ", 1) // as British spreadsheets have it
	layouts := []string{string(p.order), "2006 1 2", "20060102", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "2006 Jan 2"}
	for _, layout := range layouts {
		if day, err := time.Parse(layout, words); err == nil {
			return day.Format(time.DateOnly), nil
		}
	}
	for _, layout := range []string{"2 1 06", "1 2 06", "2 Jan 06"} {
		if _, err := time.Parse(layout, words); err == nil {
			return "", fmt.Errorf("%w: %.60q has a year of two digits; format the column as 2027-01-31, and export it again", cachekey.ErrBadKey, text)
		}
	}
	if len(text) == 5 && strings.Trim(text, "0123456789") == "" { // Spreadsheets count from 1900 or from 1904.
		return "", fmt.Errorf("%w: %q is a spreadsheet's number for a day; format the column as a date, and export it again", cachekey.ErrBadKey, text)
	}
	return "", fmt.Errorf("%w: %.60q is not a date such as 2027-01-31", cachekey.ErrBadKey, text)
}

func hasDate(key cachekey.Shape) bool {
	return slices.ContainsFunc(key, func(part cachekey.Part) bool { return part.Type == cachekey.Date })
}
