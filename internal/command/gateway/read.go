package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/standings"
	"github.com/everwarm/everwarm/pkg/reader"
)

// These are all that a client is told of a read that has no value. The cause
// of a failure may quote SQL or name an address, so it goes only to the log.
var (
	errAbsent      = errors.New("not found")
	errUnavailable = errors.New("unavailable; try again")
	errNotJSON     = errors.New("the value has no JSON form")
)

// endpoint serves one dataset.
type endpoint struct {
	Dataset
	name      string
	key       cachekey.Shape
	documents documents
	log       *slog.Logger

	lastPolicy atomic.Pointer[formattedPolicy]
}

func newEndpoint(d Dataset, documents documents, log *slog.Logger) *endpoint {
	def := d.data.Def
	return &endpoint{Dataset: d, name: def.Name, key: def.Key, documents: documents, log: log.With("dataset", def.Name)}
}

// get answers a read of the key that an escaped path names. latest says that ctx is from reader.Latest.
func (e *endpoint) get(ctx context.Context, w http.ResponseWriter, r *http.Request, path string, latest bool) {
	id, err := e.parsePath(path)
	if err == nil && r.URL.RawQuery != "" {
		err = standings.Refuse(e.name, r.URL.Query())
	}
	if err != nil {
		sendError(w, http.StatusBadRequest, err.Error())
		return
	}
	entry, err := e.values.Lookup(ctx, id)
	doc, err := e.document(ctx, entry, err)
	switch {
	case err == nil:
		e.sendValue(w, r, doc, e.freshnessOf(entry, latest))
	case errors.Is(err, errAbsent):
		w.Header()["Cache-Status"] = e.freshnessOf(entry, latest).status()
		sendError(w, http.StatusNotFound, err.Error())
	case errors.Is(err, errUnavailable):
		sendError(w, http.StatusServiceUnavailable, err.Error())
	default:
		sendError(w, http.StatusInternalServerError, err.Error())
	}
}

// parsePath returns the id in a path. A key of one part may hold plain slashes.
func (e *endpoint) parsePath(path string) (string, error) {
	if len(e.key) == 1 {
		path, _ = url.PathUnescape(path) // the server has refused a path that fails here
	}
	return e.key.Parse(path)
}

// document returns what a read found as JSON, or one of the errors that a client may see.
func (e *endpoint) document(ctx context.Context, entry reader.Entry[codec.Raw], err error) (*document, error) {
	switch {
	case errors.Is(err, reader.ErrNotFound):
		return nil, errAbsent
	case err != nil:
		e.logFailure(ctx, err)
		return nil, errUnavailable
	}
	doc, err := e.documents.of(entry.Value)
	if err != nil {
		e.log.Warn("a value has no JSON form", "error", err)
		return nil, errNotJSON
	}
	return doc, nil
}

// logFailure logs why a read has failed, unless its client has gone.
func (e *endpoint) logFailure(ctx context.Context, err error) {
	if ctx.Err() == nil {
		e.log.Warn("a read failed", "error", err)
	}
}
