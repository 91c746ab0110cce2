// Package cachekey converts between Go keys, their parts, and the ids that
// name them in Redis and in jobs.
package cachekey

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

const (
	// MaxBytes is the most bytes that the parts of one key may take together.
	MaxBytes = 1024
	// MaxBatch is the most ids in one query or job.
	MaxBatch = 500
)

// ErrBadKey means that an id is malformed, too long or of the wrong type.
var ErrBadKey = errors.New("bad key")

// PartType is the type of one part of a key.
type PartType string

// The types of a key's parts.
const (
	Int  PartType = "int"
	Text PartType = "text"
	UUID PartType = "uuid"
	Date PartType = "date"
)

// Part is one part of a key. A Go key that is not a struct has one part with no name.
type Part struct {
	Name string
	Type PartType
}

// Shape lists the parts of a dataset's keys. With no parts, the dataset holds one value.
//
// A key has three spellings. Its parts are plain text. Its id is canonical and
// escaped, and follows the dataset's name in Redis. People and jobs write it
// as text: a single part as it is, and several parts as their id.
type Shape []Part

// ID returns the id of the key with these parts.
func (k Shape) ID(parts ...string) (string, error) {
	if len(parts) != len(k) {
		return "", fmt.Errorf("%w: got %d parts for the key (%s)", ErrBadKey, len(parts), k)
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size > MaxBytes {
		return "", fmt.Errorf("%w: it takes %d bytes, and the limit is 1 KB", ErrBadKey, size)
	}
	id := ""
	for i, part := range parts {
		part, err := k[i].Type.canonical(part)
		if err != nil {
			return "", err
		}
		if i > 0 {
			part = id + "/" + part
		}
		id = part
	}
	return id, nil
}

// Parts returns the parts of an id, unescaped.
func (k Shape) Parts(id string) ([]string, error) {
	if len(k) == 0 && id == "" {
		return nil, nil
	}
	parts := strings.SplitN(id, "/", len(k)+1)
	if len(parts) != len(k) {
		return nil, fmt.Errorf("%w: %.60q does not have the parts (%s), joined by /", ErrBadKey, id, k)
	}
	for i, part := range parts {
		var err error
		if parts[i], err = url.PathUnescape(part); err != nil {
			return nil, fmt.Errorf("%w: %.60q: write a %% in a key of several parts as %%25", ErrBadKey, id)
		}
	}
	return parts, nil
}

// Parse returns the id of a key that a person or a job wrote.
func (k Shape) Parse(text string) (string, error) {
	if len(k) == 1 {
		return k.ID(text)
	}
	parts, err := k.Parts(text)
	if err != nil {
		return "", err
	}
	return k.ID(parts...)
}

// check returns id if it is the canonical id of a key.
func (k Shape) check(id string) (string, error) {
	canonical, err := k.Parse(k.Format(id))
	if err == nil && canonical != id {
		return "", fmt.Errorf("%w: %.60q is not a canonical id", ErrBadKey, id)
	}
	return canonical, err
}

// Format is the inverse of Parse.
func (k Shape) Format(id string) string {
	if len(k) == 1 {
		if text, err := url.PathUnescape(id); err == nil {
			return text
		}
	}
	return id
}

// String describes the shape, as in "region text, lang text".
func (k Shape) String() string {
	parts := make([]string, len(k))
	for i, p := range k {
		parts[i] = strings.TrimSpace(p.Name + " " + string(p.Type))
	}
	return strings.Join(parts, ", ")
}

// Matches reports whether both shapes have the same parts in the same order.
// Names compare as field names do, and a part with no name matches any.
func (k Shape) Matches(other Shape) bool {
	return slices.EqualFunc(k, other, func(a, b Part) bool {
		return a.Type == b.Type && (a.Name == "" || b.Name == "" || codec.Fold(a.Name) == codec.Fold(b.Name))
	})
}

// Validate refuses a part of an unknown type, and two parts with one name.
func (k Shape) Validate() error {
	seen := map[string]bool{}
	for _, p := range k {
		if !slices.Contains([]PartType{Int, Text, UUID, Date}, p.Type) {
			return setting.Refuse("Key", "part %q has the type %q; use int, text, uuid or date", p.Name, p.Type)
		}
		if seen[codec.Fold(p.Name)] {
			return setting.Refuse("Key", "two parts are named %q", p.Name)
		}
		seen[codec.Fold(p.Name)] = true
	}
	return nil
}

func (t PartType) canonical(part string) (string, error) {
	switch t {
	case Int:
		n, err := strconv.ParseInt(part, 10, 64)
		if err != nil {
			return "", fmt.Errorf("%w: %.60q is not a 64-bit integer", ErrBadKey, part)
		}
		if part[0] > '0' {
			return part, nil
		}
		return strconv.FormatInt(n, 10), nil
	case UUID:
		u, err := uuid.Parse(part)
		// Parse takes any two bytes for the braces around a UUID.
		if err != nil || (len(part) == 38 && (part[0] != '{' || part[37] != '}')) {
			return "", fmt.Errorf("%w: %.60q is not a UUID", ErrBadKey, part)
		}
		return u.String(), nil
	case Date:
		_, err := parseDay(part)
		return part, err
	default:
		if !utf8.ValidString(part) || strings.Contains(part, "\x00") {
			return "", fmt.Errorf("%w: %.60q is not UTF-8 text without NUL", ErrBadKey, part)
		}
		return escape(part), nil
	}
}

// escape hides the bytes that separate parts and copies or pick a cluster slot.
func escape(part string) string {
	const special = ":/{}%"
	if !strings.ContainsAny(part, special) {
		return part
	}
	var b []byte
	for _, c := range []byte(part) {
		if strings.IndexByte(special, c) >= 0 {
			b = fmt.Appendf(b, "%%%02X", c)
		} else {
			b = append(b, c)
		}
	}
	return string(b)
}

// IsID reports whether id is the canonical id of a key.
func (k Shape) IsID(id string) bool {
	_, err := k.check(id)
	return err == nil
}
