package tracing_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/tracing"
)

var servers sandboxtest.Shared

func TestMain(m *testing.M) { os.Exit(servers.Run(m)) }

// process is a traced reader client.
type process struct {
	*reader.Reader[int64, int64]
	tracer trace.Tracer
	spans  *tracetest.SpanRecorder
}

func newProcess(t *testing.T, f *testbed.Fleet, def dataset.Def[int64, int64]) process {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	client, err := reader.New(sandboxtest.Client(t, f.Redis), reader.Config{Prefix: f.Prefix, Logger: f.Log.Logger(), Observer: tracing.New(provider, nil)})
	testbed.Must(t, err)
	t.Cleanup(func() { client.Close() })
	r, err := reader.For(client, def)
	testbed.Must(t, err)
	return process{r, provider.Tracer("test"), spans}
}

// ended waits for a span.
func (p process) ended(t *testing.T, name string) (span sdktrace.ReadOnlySpan) {
	t.Helper()
	sandboxtest.Eventually(t, "the span "+name, func() bool {
		spans := p.spans.Ended()
		if i := slices.IndexFunc(spans, func(s sdktrace.ReadOnlySpan) bool { return s.Name() == name }); i >= 0 {
			span = spans[i]
		}
		return span != nil
	})
	return span
}

func TestEveryWaitIsLinkedToTheLoadThatAnsweredIt(t *testing.T) {
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Cluster} {
		t.Run(string(topology), func(t *testing.T) {
			f := testbed.New(t, servers.Redis(t, topology))
			inLoader, release := make(chan trace.SpanContext, 1), make(chan struct{})
			def := dataset.Def[int64, int64]{Name: "n", Load: func(ctx context.Context, ids []int64) (map[int64]int64, error) {
				inLoader <- trace.SpanContextFromContext(ctx)
				<-release
				return map[int64]int64{ids[0]: 1}, nil
			}}
			first, second := newProcess(t, f, def), newProcess(t, f, def)
			read := func(p process) {
				ctx, request := p.tracer.Start(t.Context(), "request")
				defer request.End()
				if _, err := p.Get(ctx, 7); err != nil {
					t.Error(err)
				}
			}
			go read(first)
			loader := <-inLoader
			go read(second) // it comes after the load has begun, in another process
			sandboxtest.Eventually(t, "the second read waits", func() bool { return strings.HasPrefix(f.Raw("rebuild:{"+f.Prefix+"n:7}"), "eww") })
			sandboxtest.Eventually(t, "the load's span is noted", func() bool { return len(f.Keys("everwarm:{n}:span:*")) > 0 })
			close(release)

			load := first.ended(t, "everwarm.load")
			if load.Parent().IsValid() || !load.SpanContext().Equal(loader) {
				t.Errorf("the load has the parent %v, and its loader runs under %v", load.Parent(), loader)
			}
			for _, p := range []process{first, second} {
				wait, request := p.ended(t, "everwarm.wait"), p.ended(t, "request")
				if !wait.Parent().Equal(request.SpanContext()) || wait.EndTime().After(request.EndTime()) ||
					len(wait.Links()) != 1 || wait.Links()[0].SpanContext.SpanID() != loader.SpanID() {
					t.Errorf("a wait has the parent %v and the links %v", wait.Parent(), wait.Links())
				}
			}
		})
	}
}

func TestAFailedLoadFailsBothSpansAndExportsNoID(t *testing.T) {
	const id = "alice@example.com"
	for want, fail := range map[string]func() error{
		"the load failed": func() error { panic("no user " + id) },
		"SQLSTATE 22P02":  func() error { return &pgconn.PgError{Code: "22P02", Message: "invalid input syntax: " + id} },
		"unavailable":     func() error { return dataset.KeyErrors[string]{id: fmt.Errorf("%s: %w", id, dataset.ErrUnavailable)} },
	} {
		p := newProcess(t, testbed.New(t, servers.Redis(t, sandbox.Single)), dataset.Def[int64, int64]{
			Name: "n", Load: func(context.Context, []int64) (map[int64]int64, error) { return nil, fail() },
		})
		_, _ = p.Get(t.Context(), 1)
		for _, name := range []string{"everwarm.wait", "everwarm.load"} {
			span := p.ended(t, name)
			testbed.Equal(t, "the status of "+name, span.Status(), sdktrace.Status{Code: codes.Error, Description: want})
			if exported := fmt.Sprint(span.Attributes(), span.Events(), span.Links()); strings.Contains(exported, "alice") {
				t.Errorf("%s exports %s", name, exported)
			}
		}
	}
}

func TestAHitHasNoSpanAndNoAllocation(t *testing.T) {
	p := newProcess(t, testbed.New(t, servers.Redis(t, sandbox.Single)), dataset.Def[int64, int64]{
		Name: "n", Load: func(context.Context, []int64) (map[int64]int64, error) { return map[int64]int64{1: 1}, nil },
	})
	ctx, _ := p.tracer.Start(t.Context(), "request")
	_, err := p.Get(ctx, 1)
	testbed.Must(t, err)
	testbed.AwaitStores(p.Reader, 1)
	if allocations := testing.AllocsPerRun(10_000, func() { _, _ = p.Get(ctx, 1) }); allocations != 0 || len(p.spans.Started()) != 3 {
		t.Errorf("%v allocations, and %d spans with the request, its wait and its load", allocations, len(p.spans.Started()))
	}
}

// markCounts is an observer that counts marks by their reason.
type markCounts struct {
	dataset.Observer
	byReason map[string]int
}

func (c markCounts) CountMarks(_, _, reason string, n int) { c.byReason[reason] += n }

func TestMarksReachAnObserverThatCountsThem(t *testing.T) {
	counts := markCounts{byReason: map[string]int{}}
	for _, next := range []dataset.Observer{nil, struct{ dataset.Observer }{}, counts} {
		report.New("sku", tracing.New(sdktrace.NewTracerProvider(), next), slog.Default()).CountMarks("skus", report.Bulk, 2)
	}
	if counts.byReason["bulk"] != 2 {
		t.Errorf("got %v", counts.byReason)
	}
}
