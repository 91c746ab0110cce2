package gateway

import (
	"errors"
	"log/slog"
	"net/http"

	"github.com/everwarm/everwarm/internal/command/bounded"
)

// The gateway's memory is the sum of these, the reader's local cache and its memory.Budget.
// docs/gateway.md adds them up.
const (
	maxConnections = 4096
	// requestBytes is shared by the requests under way, from their first byte to the last of their answers.
	requestBytes = 128 << 20
	// documentBytes limits the cache of documents.
	documentBytes = 64 << 20

	// MemoryLimit is the limit for the Go runtime. Without one, garbage could double the sum.
	MemoryLimit = 560 << 20
)

// errBusy is what a client is told whose request has found no room.
var errBusy = errors.New(bounded.Busy)

// NewServer returns the gateway's server. Each response sets its own deadline.
func NewServer(handler http.Handler, log *slog.Logger) *bounded.Server {
	return bounded.NewServer(handler, maxConnections, requestBytes, log)
}
