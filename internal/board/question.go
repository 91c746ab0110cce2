package board

import (
	"context"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	// MaxRows is the most rows of one answer.
	MaxRows = 1000
	// DefaultLimit is the length of a page for those who name none.
	DefaultLimit = 100
)

// Question asks for some rows of a board. Members are written as text.
type Question struct {
	// A run has the places from first to last. They count from its member's if it has one, and else from 0.
	isRun       bool
	first, last int
	members     []string
}

// Refusal is the error of a question that does not suit its board, such as one whose member has another type. It matches cachekey.ErrBadKey.
type Refusal struct{ Err error }

func (e Refusal) Error() string { return e.Err.Error() }
func (e Refusal) Unwrap() error { return e.Err }

// MemberCodec returns the codec of a Go type that can be a member.
func MemberCodec[M comparable]() (cachekey.Codec[M], error) {
	members, err := cachekey.NewCodec[M]()
	if shape := members.Shape; err != nil || len(shape) != 1 || shape[0].Name != "" || shape[0].Type == cachekey.Date {
		return members, fmt.Errorf("a member is an integer, a string or a UUID, not %T", *new(M))
	}
	return members, nil
}

// Page asks for up to limit rows, after the first offset.
func Page(offset, limit int) (Question, error) {
	switch {
	case offset < 0:
		return Question{}, fmt.Errorf("the offset %d is negative", offset)
	case limit < 0 || limit > MaxRows:
		return Question{}, fmt.Errorf("the limit %d is not between 0 and %d", limit, MaxRows)
	}
	offset = min(offset, 2*spec.MaxMembers)
	return Question{isRun: true, first: offset, last: offset + limit - 1}, nil
}

// Around asks for a member, and for up to n rows on each side of it.
func Around(member string, n int) (Question, error) {
	if most := (MaxRows - 1) / 2; n < 0 || n > most {
		return Question{}, fmt.Errorf("%d rows on each side is not between 0 and %d", n, most)
	}
	return Question{isRun: true, first: -n, last: n, members: []string{member}}, nil
}

// Among asks for some members.
func Among(members ...string) (Question, error) {
	if len(members) > MaxRows {
		return Question{}, fmt.Errorf("%d members are asked for, and the limit is %d", len(members), MaxRows)
	}
	return Question{members: members}, nil
}

// Places returns the first and last place of a page. It reports false for any other question.
func (q Question) Places() (first, last int, isPage bool) {
	return q.first, q.last, q.isRun && q.members == nil
}

// Answer is what a board held at one moment.
type Answer struct {
	// Header is that of the board's envelope then. It is empty if there was none.
	Header string
	// Missing says that Redis lacks the board, or a part of it.
	Missing bool
	Size    int
	Rows    []Row // in the board's order

	member  cachekey.PartType
	columns string // empty in the answer of a List, whose rows are whole payloads
}

// Row is one row of an Answer.
type Row struct {
	Rank          int
	member, value string
}

// Value returns one of the answer's rows as a msgpack map.
func (a *Answer) Value(row Row) string {
	if a.columns == "" {
		return row.value
	}
	_, values := parseValue(row.value)
	return codec.JoinMap(a.columns, values)
}

// Decoder turns an answer's rows into what its callers want. It also returns how many bytes of heap that takes.
type Decoder func(*Answer) (rows any, bytes int, err error)

// Result is an answer as a reader has served it. Its last fields are those of reader.Entry.
type Result struct {
	Size int
	Rows any // from the Decoder
	// Shared says that other callers may get the same Rows.
	Shared bool

	Age, FreshFor time.Duration
	Stale         bool
	Source        dataset.Event
}

// Read answers a question about the board with an id, as a reader does.
type Read func(ctx context.Context, id string, q Question) (Result, error)
