package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/standings"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/pkg/reader"
)

// These are all that a client is told of a read that has no value. The cause
// of a failure may quote SQL or name an address, so it goes only to the log.
var (
	errAbsent      = errors.New("not found")
	errUnavailable = errors.New("unavailable; try again")
	errBadKey      = fmt.Errorf("%w: the dataset's query cannot take this id", reader.ErrBadKey)
	errNotJSON     = errors.New("the value has no JSON form")
)

// endpoint serves one dataset.
type endpoint struct {
	Dataset
	name      string
	key       cachekey.Shape
	documents documents
	turns     *memory.Gate // for the large batches of all datasets
	log       *slog.Logger

	valueBytes atomic.Int64 // the average in the last batch
	lastPolicy atomic.Pointer[formattedPolicy]
}

func newEndpoint(d Dataset, documents documents, turns *memory.Gate, log *slog.Logger) *endpoint {
	def := d.data.Def
	return &endpoint{Dataset: d, name: def.Name, key: def.Key, documents: documents, turns: turns, log: log.With("dataset", def.Name)}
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
	account := memory.AccountOf(ctx)
	request := account.Held()
	entry, err := e.values.Lookup(ctx, id)
	fresh := e.freshnessOf(entry, latest)
	doc, err := e.document(ctx, entry, err)
	account.Keep(request) // Only the document is still needed.
	switch {
	case err == nil:
		e.sendShared(w, r, doc, fresh)
	case errors.Is(err, errAbsent):
		w.Header()["Cache-Status"] = fresh.status()
		sendError(w, http.StatusNotFound, err.Error())
	case errors.Is(err, errBadKey):
		sendError(w, http.StatusBadRequest, err.Error())
	case errors.Is(err, errUnavailable), errors.Is(err, errBusy):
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
	return e.key.Parse(strings.Clone(path)) // The local cache must not keep the whole request line.
}

// document returns what a read found as JSON, or one of the errors that a client may see.
func (e *endpoint) document(ctx context.Context, entry reader.Entry[codec.Raw], err error) (*document, error) {
	if err != nil {
		return nil, e.failure(ctx, err)
	}
	doc, err := e.documents.of(entry.Value, memory.AccountOf(ctx))
	switch {
	case errors.Is(err, memory.ErrFull):
		return nil, e.failure(ctx, err)
	case err != nil:
		e.log.Warn("a value has no JSON form", "error", err)
		return nil, errNotJSON
	}
	return doc, nil
}

// failure returns what a client is told of a read's error.
func (e *endpoint) failure(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, reader.ErrNotFound):
		return errAbsent
	case errors.Is(err, memory.ErrPastLimit):
		return errBatchFull
	case errors.Is(err, reader.ErrBadKey) && e.sharesKey() && e.data.State.State().Ranking == e.isRanking():
		return errBadKey // Otherwise the fault is in the gateway's file.
	}
	e.logFailure(ctx, err)
	if errors.Is(err, memory.ErrFull) {
		return errBusy
	}
	return errUnavailable
}

// logFailure logs why a read has failed, unless its client has gone.
func (e *endpoint) logFailure(ctx context.Context, err error) {
	if ctx.Err() == nil {
		e.log.Warn("a read failed", "error", err)
	}
}
