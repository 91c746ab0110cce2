// Package gateway serves datasets over HTTP, through pkg/reader. docs/gateway.md is the manual.
package gateway

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	// maxIDs is the most ids in one request.
	maxIDs = 1000
	// maxBody is the most bytes in a request's body.
	maxBody = 1 << 20
	// sendTimeout is how long a client may take to receive a response.
	sendTimeout = 30 * time.Second
)

// Dataset is a dataset that the gateway serves.
type Dataset struct {
	Source
	// Public lets anybody read it, and lets shared caches keep its values.
	Public bool
	// These decide how long other caches may keep a value. MaxLag is zero unless the dataset is watched.
	TTL, NullTTL, MaxStale, MaxLag time.Duration
}

// Config is what a Handler serves.
type Config struct {
	Datasets []Dataset
	// Token opens every dataset, and the metrics. If it is empty, nothing does.
	Token   string
	Metrics http.Handler
	// Version is the program's, for the OpenAPI description.
	Version string
	// Trace, if set, returns a context with the caller's span.
	Trace  func(context.Context, http.Header) context.Context
	Logger *slog.Logger
}

// Handler answers every path of the gateway. It is safe for concurrent use.
type Handler struct {
	cfg       Config
	log       *slog.Logger
	tokenHash [sha256.Size]byte
	endpoints map[string]*endpoint
	documents documents
	// descriptions has the OpenAPI description for clients with and without the token, which all of them share.
	descriptions map[bool]func() []byte
}

// New returns a handler. The datasets' readers stay the caller's to close.
func New(cfg Config) *Handler {
	h := &Handler{
		cfg: cfg, log: report.Quiet(cfg.Logger), tokenHash: sha256.Sum256([]byte(cfg.Token)),
		endpoints: map[string]*endpoint{}, documents: newDocuments(),
	}
	turns := memory.NewGate(requestBytes / 2)
	for _, d := range cfg.Datasets {
		e := newEndpoint(d, h.documents, turns, h.log)
		h.endpoints[e.name] = e
	}
	h.descriptions = map[bool]func() []byte{}
	for _, authorized := range []bool{false, true} {
		h.descriptions[authorized] = sync.OnceValue(func() []byte { return encode(h.describe(authorized)) })
	}
	return h
}

// Close ends the handler's background work, and frees its cache. Requests under way may go on.
func (h *Handler) Close() {
	h.documents.SetMaximum(0)
	h.documents.StopAllGoroutines()
}

// ServeHTTP routes by itself, because http.ServeMux would redirect ids such as ".." and "a//b".
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// RawPath keeps an escaped slash apart from one that separates a key's parts.
	path := r.URL.RawPath
	if path == "" {
		path = r.URL.EscapedPath()
	}
	if rest, ok := strings.CutPrefix(path, "/v1/"); ok {
		h.serveDataset(w, r, rest)
		return
	}
	switch {
	case !slices.Contains([]string{"/healthz", "/readyz", "/metrics", "/openapi.json"}, path):
		sendError(w, http.StatusNotFound, "there is no such path; see /openapi.json")
	case !isRead(r):
		refuseMethod(w, "GET, HEAD")
	case path == "/openapi.json":
		sendEncoded(w, http.StatusOK, h.descriptions[h.authorized(r)]())
	case path == "/metrics" && !h.authorized(r):
		refuseUnauthorized(w)
	case path == "/metrics":
		w.Header().Set("Cache-Control", "no-store")
		h.cfg.Metrics.ServeHTTP(w, r)
	case path == "/readyz" && !h.isReady():
		sendError(w, http.StatusServiceUnavailable, "the gateway has not reached Redis yet")
	default:
		sendJSON(w, http.StatusOK, map[string]string{"status": "ok"})
	}
}

// serveDataset answers a request whose escaped path is /v1/ and then rest.
func (h *Handler) serveDataset(w http.ResponseWriter, r *http.Request, rest string) {
	name, id, hasID := strings.Cut(rest, "/")
	e := h.endpoints[name]
	postsBatch := r.Method == http.MethodPost && !hasID && e != nil && e.hasBatches()
	reads := isRead(r) || postsBatch
	// A client without the token does not learn which private datasets exist.
	if open := e != nil && e.Public && reads; !open && !h.authorized(r) {
		refuseUnauthorized(w)
		return
	}
	ctx := r.Context()
	if h.cfg.Trace != nil {
		ctx = h.cfg.Trace(ctx, r.Header)
	}
	// Such a read may cost a query, so a stranger cannot ask for one.
	latest := asksForLatest(r.Header["Cache-Control"]) && reads && h.authorized(r)
	if latest {
		ctx = reader.Latest(ctx)
	}
	switch isChange := id == "refresh" || id == "invalidate"; {
	case e == nil:
		sendError(w, http.StatusNotFound, "there is no such dataset; see /openapi.json")
	case isRead(r) && e.isRanking():
		e.getBoard(ctx, w, boardRequest{Request: r, path: id, hasPath: hasID, latest: latest, trusted: h.authorized(r)})
	case isRead(r) && (hasID || len(e.key) == 0):
		e.get(ctx, w, r, id, latest)
	case reads:
		e.getBatch(ctx, w, r, latest)
	case isChange && r.Method == http.MethodPost:
		e.change(ctx, w, r, id)
	case isChange:
		refuseMethod(w, "POST")
	default:
		refuseMethod(w, "GET, HEAD")
	}
}

func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// authorized compares hashes, so that its time says nothing of the token, not even its length.
func (h *Handler) authorized(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	hash := sha256.Sum256([]byte(strings.TrimLeft(token, " ")))
	return h.cfg.Token != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(hash[:], h.tokenHash[:]) == 1
}

// isReady reports whether Redis has ever answered. A later outage changes
// nothing: it would take every gateway out of service, with their local caches.
func (h *Handler) isReady() bool {
	for _, e := range h.endpoints {
		if e.data.State.State().Generation.Current != 0 {
			return true
		}
	}
	return false
}
