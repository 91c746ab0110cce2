package cli

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// listen serves the health checks and metrics until the command ends, so also while it drains.
func (a *app) listen(ready func() error, registry *prometheus.Registry) error {
	if a.file.Listen == "" {
		return nil
	}
	listener, err := net.Listen("tcp", a.file.Listen)
	if err != nil {
		return exitError{err, exitFailed, "give each refresher on a host its own listen address in " + a.path + ", or listen: off"}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(ready))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.log.Error("health checks and metrics are no longer served", "error", err)
		}
	}()
	a.closers = append(a.closers, func() { _ = server.Close() })
	a.log.Info("listening", "address", listener.Addr().String(), "version", a.version)
	return nil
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
