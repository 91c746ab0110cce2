// Package tracing adds OpenTelemetry spans to a reader client or a worker.
//
// A read that waits for a load has the span everwarm.wait, under its caller's.
// A load has the span everwarm.load, as the root of its own trace, since
// callers share it. The first is linked to the second, also across processes.
// A read that does not wait has no span, and costs no more than without tracing.
//
// No span holds an id. A span that fails has only the kind of its error.
package tracing

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// referenceField is the field of W3C Trace Context that names a span.
const referenceField = "traceparent"

// New returns the Observer for a reader.Config or worker.Config that is to be
// traced. It passes the measurements on to next, which may be nil. Use the
// result as it is: an observer that wraps it makes no spans.
func New(provider trace.TracerProvider, next dataset.Observer) dataset.Observer {
	return observer{provider.Tracer("github.com/everwarm/everwarm"), next}
}

type observer struct {
	tracer trace.Tracer
	next   dataset.Observer
}

var _ report.Tracer = observer{}

func (o observer) Count(name string, event dataset.Event, n int) {
	if o.next != nil {
		o.next.Count(name, event, n)
	}
}

func (o observer) Observe(name string, measure dataset.Measure, value float64) {
	if o.next != nil {
		o.next.Observe(name, measure, value)
	}
}

func (o observer) CountMarks(name, table, reason string, n int) {
	if next, ok := o.next.(dataset.MarkObserver); ok {
		next.CountMarks(name, table, reason, n)
	}
}

func (o observer) StartWait(ctx context.Context, name string, ids int, at time.Time) report.Span {
	_, s := o.tracer.Start(ctx, "everwarm.wait", describe(name, ids), trace.WithTimestamp(at))
	return span{s}
}

func (o observer) StartLoad(ctx context.Context, name string, ids int) (context.Context, report.Span) {
	ctx, s := o.tracer.Start(ctx, "everwarm.load", describe(name, ids), trace.WithNewRoot())
	return ctx, span{s}
}

// describe leaves the ids out, because they may be personal data.
func describe(name string, ids int) trace.SpanStartOption {
	return trace.WithAttributes(attribute.String("everwarm.dataset", name), attribute.Int("everwarm.ids", ids))
}

type span struct{ inner trace.Span }

func (s span) Reference() string {
	if !s.inner.IsRecording() || !s.inner.SpanContext().IsSampled() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), s.inner), carrier)
	return carrier[referenceField]
}

func (s span) Link(reference string) {
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{referenceField: reference})
	if link := trace.LinkFromContext(ctx); link.SpanContext.IsValid() {
		s.inner.AddLink(link)
	}
}

func (s span) Fail(err error) { s.inner.SetStatus(codes.Error, kindOf(err)) }

// kindOf describes an error without its own text, which may quote an id or a value in any spelling.
func kindOf(err error) string {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return fmt.Sprintf("SQLSTATE %.5s", postgres.SQLState())
	}
	for _, known := range []error{
		context.DeadlineExceeded, context.Canceled, redisconn.ErrRedis, dataset.ErrBadKey, dataset.ErrSchema, codec.ErrLimit, dataset.ErrUnavailable,
	} {
		if errors.Is(err, known) {
			return known.Error()
		}
	}
	return "the load failed"
}

func (s span) End(at time.Time) { s.inner.End(trace.WithTimestamp(at)) }
