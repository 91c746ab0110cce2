// Package setting parses durations and schedules, and reports settings that are
// refused. Its errors carry the setting's Go name, which lets the YAML loader point
// at the right line.
package setting

import (
	"fmt"
	"regexp"
)

// Error is a setting that was refused.
type Error struct {
	Setting string // its Go name, such as "MaxStale" or "Bloom.Schedule"
	Problem string
}

func (e *Error) Error() string { return e.Setting + ": " + e.Problem }

// Refuse returns an *Error with a formatted problem.
func Refuse(name, format string, args ...any) error {
	return &Error{Setting: name, Problem: fmt.Sprintf(format, args...)}
}

// CheckPrefix returns an *Error unless prefix can stand, as it is, before
// every Redis key, channel and queue name.
func CheckPrefix(prefix string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_.:-]{0,64}$`).MatchString(prefix) {
		return Refuse("Prefix", "%q is not up to 64 letters, digits and _ . : -", prefix)
	}
	return nil
}
