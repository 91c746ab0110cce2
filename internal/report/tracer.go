package report

import (
	"context"
	"time"
)

// Tracer is what an observer from pkg/tracing can do beside counting. It keeps
// OpenTelemetry out of the programs that do not use it.
type Tracer interface {
	// StartWait starts the span of a read that began to wait for ids at that time, under the span in ctx.
	StartWait(ctx context.Context, dataset string, ids int, at time.Time) Span
	// StartLoad starts the span of a load, as the root of a trace, and returns a context that holds it.
	StartLoad(ctx context.Context, dataset string, ids int) (context.Context, Span)
}

// Span is a span that has begun.
type Span interface {
	// Reference names the span to other processes. It is empty unless the span is sampled.
	Reference() string
	// Link links the span to the one that a reference names.
	Link(reference string)
	// Fail records the kind of an error, and never its text.
	Fail(err error)
	End(at time.Time)
}
