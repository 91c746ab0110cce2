package cachekey

import (
	"fmt"
	"time"
)

// Day is the Go form of a date part. A day that is not in the calendar is a bad key.
type Day struct {
	Year  int
	Month time.Month
	Day   int
}

// String returns the day as in 2027-01-31.
func (d Day) String() string { return fmt.Sprintf("%04d-%02d-%02d", d.Year, d.Month, d.Day) }

func parseDay(text string) (Day, error) {
	t, err := time.Parse(time.DateOnly, text)
	// Postgres has no year 0.
	if err != nil || t.Year() == 0 {
		return Day{}, fmt.Errorf("%w: %.60q is not a date such as 2027-01-31", ErrBadKey, text)
	}
	return Day{t.Year(), t.Month(), t.Day()}, nil
}
