package command

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/tracing"
)

// flushTimeout is how long a command that ends waits for the collector.
const flushTimeout = 3 * time.Second

// startTracing sets a.tracer if the OTEL_ variables ask for traces. OpenTelemetry
// itself reads those for the endpoint, the headers, sampling and batching.
// Such variables are often set for a whole cluster, so a wrong one does not stop the cache.
func (a *app) startTracing(ctx context.Context, service string) {
	if err := a.openTracer(ctx, service); err != nil {
		a.log.Warn("no traces are sent; check the OTEL_ variables", "error", err)
	}
}

func (a *app) openTracer(ctx context.Context, service string) error {
	if wanted, err := tracesWanted(); !wanted {
		return err
	}
	if err := checkBatching(); err != nil {
		return err
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return err
	}
	about, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", a.version)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		a.log.Warn("some attributes of the traces are left out", "error", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(about))
	a.tracer, a.closers = provider, append(a.closers, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		_ = provider.Shutdown(ctx) // OpenTelemetry has logged why
	})
	return nil
}

// tracesWanted reads the variables that OpenTelemetry leaves to the program.
func tracesWanted() (bool, error) {
	setting := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_" + name))) }
	exporters := strings.Split(strings.ReplaceAll(setting("TRACES_EXPORTER"), " ", ""), ",")
	endpoint := cmp.Or(setting("EXPORTER_OTLP_TRACES_ENDPOINT"), setting("EXPORTER_OTLP_ENDPOINT"))
	protocol := cmp.Or(setting("EXPORTER_OTLP_TRACES_PROTOCOL"), setting("EXPORTER_OTLP_PROTOCOL"))
	switch {
	case setting("SDK_DISABLED") == "true", exporters[0] == "none", exporters[0] == "" && endpoint == "":
		return false, nil
	case exporters[0] != "" && !slices.Contains(exporters, "otlp"):
		return false, fmt.Errorf("OTEL_TRACES_EXPORTER is %.40q, and only otlp is built in", exporters[0])
	case protocol == "grpc":
		return false, fmt.Errorf("the OTLP protocol is %s; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and the collector's HTTP port", protocol)
	}
	return true, nil
}

// checkBatching refuses the numbers with which OpenTelemetry would panic, spin or take all memory.
func checkBatching() error {
	const most = 10_000_000
	for _, name := range []string{"OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "OTEL_BSP_SCHEDULE_DELAY"} {
		if n, err := strconv.Atoi(os.Getenv(name)); err == nil && (n < 1 || n > most) {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", name, n, most)
		}
	}
	return nil
}

// otelLog passes on OpenTelemetry's complaints without their details, which quote settings such as a header with a token.
type otelLog struct{ slog.Handler }

func (l otelLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }

func (l otelLog) Handle(ctx context.Context, r slog.Record) error {
	slog.New(l.Handler).WarnContext(ctx, "OpenTelemetry failed; check the OTEL_ variables", "step", r.Message)
	return nil
}

// traced returns an observer that also makes spans, if tracing is on.
func (a *invocation) traced(observer dataset.Observer) dataset.Observer {
	if a.tracer == nil {
		return observer
	}
	return tracing.New(a.tracer, observer)
}

// callerSpan returns the function with which the gateway finds a request's span, or nil if it need not.
func (a *invocation) callerSpan() func(context.Context, http.Header) context.Context {
	if a.tracer == nil || !strings.Contains(cmp.Or(os.Getenv("OTEL_PROPAGATORS"), "tracecontext"), "tracecontext") {
		return nil
	}
	return func(ctx context.Context, header http.Header) context.Context {
		return propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(header))
	}
}
