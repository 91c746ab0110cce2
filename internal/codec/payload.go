// Package codec converts between Go values and the msgpack payloads that
// envelopes hold. It does no I/O.
package codec

import (
	"context"
	"errors"
	"unsafe"
)

const (
	// MaxValue is the size of the largest payload, before compression.
	MaxValue = 16 << 20
	// MaxDepth is the deepest nesting of lists, maps and structs in a value.
	MaxDepth = 100
)

// Payloads that stand for an id with no row.
const (
	Nil       = "\xc0"
	EmptyList = "\x90"
)

var (
	// ErrDamaged means that an envelope or its payload is corrupt.
	ErrDamaged = errors.New("damaged envelope")
	// ErrLimit means that a value is larger than MaxValue or deeper than MaxDepth,
	// or has more rows than its dataset allows.
	ErrLimit = errors.New("value is past a limit")
	// ErrBatchFull means that a loader left an id unread, because the values of
	// the batch's other ids already took too much memory. Load the id again.
	ErrBatchFull = errors.New("the batch is full")
	// ErrSchema means that a payload does not fit the Go type that reads it.
	ErrSchema = errors.New("value does not fit its Go type")
)

type mayStopKey struct{}

// AllowBatchFull tells a loader that its caller will ask again for the ids that fail with ErrBatchFull.
func AllowBatchFull(ctx context.Context) context.Context {
	return context.WithValue(ctx, mayStopKey{}, true)
}

// AllowsBatchFull reports whether ctx comes from AllowBatchFull.
func AllowsBatchFull(ctx context.Context) bool { return ctx.Value(mayStopKey{}) != nil }

// BatchLimits tells a loader that reads its values piece by piece how much memory it has.
type BatchLimits struct {
	// Full is the bytes of finished values past which the batch is full.
	Full int
	// Once a value passes Outsize bytes, the loader calls MakeRoom, unless that is nil or has been called.
	Outsize  int
	MakeRoom func(context.Context) error
}

type limitsKey struct{}

// WithBatchLimits returns a context for a loader.
func WithBatchLimits(ctx context.Context, limits BatchLimits) context.Context {
	return context.WithValue(ctx, limitsKey{}, limits)
}

// BatchLimitsOf returns what WithBatchLimits has set. Without that, a batch is full at MaxValue.
func BatchLimitsOf(ctx context.Context) BatchLimits {
	if limits, ok := ctx.Value(limitsKey{}).(BatchLimits); ok {
		return limits
	}
	return BatchLimits{Full: MaxValue}
}

type generationKey struct{}

// WithGeneration tells a loader the generation of its dataset. Once that has
// changed, the loader must not rely on anything that it worked out before.
func WithGeneration(ctx context.Context, generation uint32) context.Context {
	return context.WithValue(ctx, generationKey{}, generation)
}

// GenerationOf returns what WithGeneration has set, or zero.
func GenerationOf(ctx context.Context) uint32 {
	generation, _ := ctx.Value(generationKey{}).(uint32)
	return generation
}

// View returns the bytes of s without a copy. They must not be written to.
func View(s string) []byte {
	return unsafe.Slice(unsafe.StringData(s), len(s))
}
