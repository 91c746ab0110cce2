package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/everwarm/everwarm/internal/board"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/standings"
	"github.com/everwarm/everwarm/pkg/reader"
)

// renderBoard is the gateway's board.Decoder. The local cache keeps the document of a page, so a hot one is rendered once.
func renderBoard(answer *board.Answer) (any, int, error) {
	json, err := standings.JSON(answer)
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", errNotJSON, err)
	}
	json = append(json, '\n')
	doc := newDocument(json, sha256.Sum256(json))
	return doc, doc.weight(), nil
}

// boardRequest is a read of a ranking.
type boardRequest struct {
	*http.Request
	path    string // the escaped id, if hasPath
	hasPath bool
	latest  bool // its context is from reader.Latest
	trusted bool // it has the token
}

// getBoard answers a question about one board.
func (e *endpoint) getBoard(ctx context.Context, w http.ResponseWriter, r boardRequest) {
	id, q, err := e.parseQuestion(r)
	if err != nil {
		sendError(w, http.StatusBadRequest, err.Error())
		return
	}
	found, err := e.boards(ctx, id, q)
	if err != nil {
		status, told := e.boardFailure(ctx, err, r.trusted)
		sendError(w, status, told.Error())
		return
	}
	entry := reader.Entry[codec.Raw]{Age: found.Age, FreshFor: found.FreshFor, Stale: found.Stale, Source: reader.Source(found.Source)}
	e.sendShared(w, r.Request, found.Rows.(*document), e.freshnessOf(entry, r.latest))
}

func (e *endpoint) parseQuestion(r boardRequest) (id string, q board.Question, err error) {
	options, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return "", q, err
	}
	if options.Has("id") || (!r.hasPath && len(e.key) > 0) {
		return "", q, fmt.Errorf("a ranking is read one board at a time, at %s", e.pathTemplate())
	}
	id, err = e.parsePath(r.path)
	if err != nil {
		return "", q, err
	}
	q, err = standings.Parse(options)
	return id, q, err
}

// boardFailure returns the status of a failed read, and what the client is told.
func (e *endpoint) boardFailure(ctx context.Context, err error, trusted bool) (status int, told error) {
	if refusal, refused := errors.AsType[board.Refusal](err); refused {
		return http.StatusBadRequest, refusal
	}
	told = e.failure(ctx, err)
	switch {
	case errors.Is(told, errBadKey):
		return http.StatusBadRequest, told
	case errors.Is(err, errNotJSON):
		return http.StatusInternalServerError, errNotJSON
	case trusted && errors.Is(err, codec.ErrLimit): // It names the member for which the board cannot be built.
		return http.StatusServiceUnavailable, err
	}
	return http.StatusServiceUnavailable, told
}
