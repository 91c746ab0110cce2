package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/standings"
	"github.com/everwarm/everwarm/pkg/reader"
)

// maxBatchBytes bounds the values in one response, and so the memory for it.
const maxBatchBytes = 64 << 20

var errBatchFull = errors.New("the batch's other values already take 64 MB; ask for this id again")

// buffers holds the bodies of batches for reuse.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// batch is a read of several ids.
type batch struct {
	items     []item // in the request's order, without repeats
	freshness freshness
}

// item is one id as the client wrote it, which is how the client will look for its value.
type item struct {
	text string
	*outcome
}

// outcome is shared by the spellings of one id. It has a document or an error.
type outcome struct {
	doc *document
	err error
}

// getBatch answers a read of the ids in the query.
func (e *endpoint) getBatch(ctx context.Context, w http.ResponseWriter, r *http.Request, latest bool) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err == nil {
		err = cmp.Or(standings.Refuse(e.name, query), checkCount(len(query["id"]), "?id=1&id=2"))
	}
	if err != nil {
		sendError(w, http.StatusBadRequest, err.Error())
		return
	}
	b := e.readBatch(ctx, query["id"], latest)
	buffer := buffers.Get().(*[]byte)
	doc, failed, unavailable := b.render((*buffer)[:0])
	switch {
	case unavailable == len(b.items):
		sendError(w, http.StatusServiceUnavailable, errUnavailable.Error())
	case failed > 0:
		w.Header()["Cache-Control"], w.Header()["Cache-Status"] = noStore, b.freshness.status()
		e.sendDocument(w, r, doc)
	default:
		e.sendValue(w, r, doc, b.freshness)
	}
	if *buffer = doc.json; cap(*buffer) <= maxRequest {
		buffers.Put(buffer)
	}
}

// checkCount refuses a request with no ids or too many.
func checkCount(ids int, example string) error {
	switch {
	case ids == 0:
		return fmt.Errorf("no id is given; write them as in %s", example)
	case ids > maxIDs:
		return fmt.Errorf("%d ids in one request, and the limit is %d", ids, maxIDs)
	}
	return nil
}

func (e *endpoint) readBatch(ctx context.Context, texts []string, latest bool) batch {
	b := batch{items: make([]item, 0, len(texts)), freshness: forever}
	ids, outcomes := make([]string, 0, len(texts)), make([]outcome, len(texts))
	byID, seen := make(map[string]*outcome, len(texts)), make(map[string]bool, len(texts))
	for i, text := range texts {
		if seen[text] {
			continue
		}
		o := &outcomes[i]
		if id, err := e.key.Parse(text); err != nil {
			o.err = err
		} else if first := byID[id]; first != nil {
			o = first
		} else {
			ids, byID[id] = append(ids, id), o
		}
		b.items, seen[text] = append(b.items, item{text, o}), true
	}
	size := 0
	// LookupEach itself fails only if there are too many ids.
	_ = e.values.LookupEach(ctx, ids, func(id string, entry reader.Entry[codec.Raw], err error) {
		o := byID[id]
		if b.freshness = b.freshness.and(e.freshnessOf(entry, latest)); size > maxBatchBytes && err == nil {
			o.err = errBatchFull
		} else if o.doc, o.err = e.document(ctx, entry, err); o.err == nil {
			size += len(o.doc.json)
		}
	})
	return b
}

// render appends the response to body, and counts the ids that failed. The tag
// is made from the values' hashes, which is quicker than hashing the values again.
func (b batch) render(body []byte) (doc *document, failed, unavailable int) {
	var failures []byte
	summary, size := make([]byte, 0, 32*len(b.items)), 0
	body = append(body, `{"values":{`...)
	for _, it := range b.items {
		err := it.err
		if err == nil && size > maxBatchBytes {
			err = errBatchFull // many spellings of one large value
		}
		switch {
		case err == nil:
			body = append(appendName(body, it.text), it.doc.value()...)
			summary, size = append(appendString(summary, it.text), it.doc.hash[:]...), size+len(it.doc.json)
		case !errors.Is(err, errAbsent):
			failures = appendString(appendName(failures, it.text), err.Error())
			if failed++; errors.Is(err, errUnavailable) {
				unavailable++
			}
		}
	}
	body = append(append(append(body, `},"errors":{`...), failures...), "}}\n"...)
	return newDocument(body, sha256.Sum256(summary)), failed, unavailable
}

// appendName starts the next member of a JSON object.
func appendName(object []byte, name string) []byte {
	if len(object) > 0 && object[len(object)-1] != '{' {
		object = append(object, ',')
	}
	return append(appendString(object, name), ':')
}

func appendString(dst []byte, text string) []byte {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(append(append(dst, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(text) // every string has a JSON form
	return append(dst, quoted...)
}
