package cachekey

import (
	"fmt"
	"reflect"
	"time"
)

// isDate reports whether t is dataset.Date. It goes by the name, since that package imports
// this one, and a user's struct that has the same fields is a key of three integers.
func isDate(t reflect.Type) bool {
	return t.Name() == "Date" && t.PkgPath() == "github.com/everwarm/everwarm/pkg/dataset"
}

// setDate stores a day in v, which is a dataset.Date.
func setDate(v reflect.Value, day time.Time) {
	v.Field(0).SetInt(int64(day.Year()))
	v.Field(1).SetInt(int64(day.Month()))
	v.Field(2).SetInt(int64(day.Day()))
}

func parseDay(text string) (time.Time, error) {
	t, err := time.Parse(time.DateOnly, text)
	// Postgres has no year 0.
	if err != nil || t.Year() == 0 {
		return time.Time{}, fmt.Errorf("%w: %.60q is not a date such as 2027-01-31", ErrBadKey, text)
	}
	return t, nil
}
