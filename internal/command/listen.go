package command

import (
	"fmt"
	"log/slog"
	"net/http"

	"github.com/everwarm/everwarm/internal/command/bounded"
)

// Only probes and scrapers call a refresher.
const (
	probeConnections = 128
	probeBytes       = 4 << 20
)

// newProbeServer returns the server of a refresher's health checks and metrics.
func newProbeServer(ready func() error, metrics http.Handler) *bounded.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(ready))
	return bounded.NewServer(mux, probeConnections, probeBytes, slog.Default())
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
