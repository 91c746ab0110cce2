package command_test

import (
	"bytes"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/everwarm/everwarm/internal/sandbox"
)

// collector keeps the spans that it is sent, by their service and name.
type collector struct {
	mu    sync.Mutex
	spans map[string][]*tracepb.Span
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var traces tracepb.TracesData // it has the fields of an export request
	if body, _ := io.ReadAll(r.Body); proto.Unmarshal(body, &traces) != nil || r.URL.Path != "/v1/traces" || r.Header.Get("X-Team") != "shop" {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, process := range traces.ResourceSpans {
		var service string
		for _, attribute := range process.Resource.Attributes {
			if attribute.Key == "service.name" {
				service = attribute.Value.GetStringValue()
			}
		}
		for _, span := range process.ScopeSpans[0].Spans {
			c.spans[service+" "+span.Name] = append(c.spans[service+" "+span.Name], span)
		}
	}
}

func TestTheCommandObeysTheOTELVariables(t *testing.T) {
	const traceID, spanID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	// It is not parallel, because it sets the environment.
	s := site{T: t, redis: servers.Redis(t, sandbox.Single).URL(), postgres: servers.Database(t), prefix: "otel:", datasets: sku + gatewaySettings}
	s.exec(tables)
	c := &collector{spans: map[string][]*tracepb.Span{}}
	server := httptest.NewServer(c)
	defer server.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=shop")
	// read returns when both processes have sent all of their spans.
	read := func(path string) (log string) {
		r, g := s.start("run"), s.withoutDatabase().start("gateway")
		for range 2 {
			g.call("GET "+path, "", bearer, "Traceparent: 00-"+traceID+"-"+spanID+"-01").has(200)
		}
		r.stop()
		g.stop()
		return g.log.String()
	}

	for i, off := range [][2]string{{"OTEL_SDK_DISABLED", "true"}, {"OTEL_TRACES_EXPORTER", "none"}, {"OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"}} {
		t.Setenv(off[0], off[1])
		if log := read("/v1/sku/" + "123"[i:i+1]); len(c.spans) > 0 || strings.Contains(log, "no traces are sent") != (off[1] == "grpc") {
			t.Fatalf("with %v, it sent %v and logged\n%s", off, c.spans, log)
		}
		t.Setenv(off[0], "")
	}

	read("/v1/sku/4")
	waits, loads := c.spans["everwarm-gateway everwarm.wait"], c.spans["everwarm-refresher everwarm.load"]
	if len(waits) != 1 || len(loads) != 1 || hex.EncodeToString(waits[0].TraceId) != traceID || hex.EncodeToString(waits[0].ParentSpanId) != spanID ||
		len(waits[0].Links) != 1 || !bytes.Equal(waits[0].Links[0].SpanId, loads[0].SpanId) {
		t.Errorf("want one wait under the caller's span, linked to one load: %v", c.spans)
	}
}
