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
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/command/standings"
	"github.com/everwarm/everwarm/internal/memory"
	"github.com/everwarm/everwarm/pkg/reader"
)

const (
	// maxBatchBytes bounds the values in one response. The first is sent whatever its size.
	maxBatchBytes = 32 << 20
	// A batch may read smallBatch bytes of values even if the pool is empty.
	smallBatch = 8 << 10
	// A batch that is expected to take largeBatch bytes waits up to turnWait for its turn.
	largeBatch = 1 << 20
	turnWait   = time.Second
)

var errBatchFull = errors.New("the batch's other values leave no room for this one; ask for this id again")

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

// hasBatches reports whether several of the dataset's keys can be read at once.
func (e *endpoint) hasBatches() bool { return len(e.key) > 0 && !e.isRanking() }

// getBatch answers a read of the ids in the query, or in the body of a POST.
func (e *endpoint) getBatch(ctx context.Context, w http.ResponseWriter, r *http.Request, latest bool) {
	texts, err := e.parseBatch(w, r)
	if err != nil {
		refuseRequest(w, err)
		return
	}
	answer, err := e.answerBatch(ctx, texts, latest)
	switch {
	case err != nil:
		sendError(w, http.StatusServiceUnavailable, err.Error())
	case answer.failed > 0 || r.Method == http.MethodPost:
		w.Header()["Cache-Control"], w.Header()["Cache-Status"] = noStore, answer.freshness.status()
		e.sendDocument(w, r, answer.doc)
	default:
		e.sendValue(w, r, answer.doc, answer.freshness)
	}
}

// batchAnswer is the response to a batch.
type batchAnswer struct {
	doc       *document
	freshness freshness
	failed    int // how many ids have errors
}

// answerBatch leaves the request's account charged for the answer alone. It fails with errBusy or errUnavailable.
func (e *endpoint) answerBatch(ctx context.Context, texts []string, latest bool) (a batchAnswer, err error) {
	leave, err := e.awaitTurn(ctx, len(texts))
	if err != nil {
		return a, err
	}
	defer leave()
	account := memory.AccountOf(ctx)
	kept := account.Held()
	defer func() { account.Keep(kept) }()
	if account.Take(len(texts)*idBytes) != nil {
		return a, errBusy
	}
	b := e.readBatch(ctx, texts, latest)
	a.freshness = b.freshness
	if a.failed, err = b.check(); err != nil {
		return a, err
	}
	if a.doc, err = b.render(account); err != nil {
		return a, err
	}
	kept += a.doc.weight()
	return a, nil
}

// awaitTurn has a large batch wait briefly for those before it. If they all began at
// once, each might get a part of the room that it needs, and all be refused.
func (e *endpoint) awaitTurn(ctx context.Context, ids int) (leave func(), err error) {
	const copies = 3 // of a value: as a payload, as a document, and in the response
	expected := ids * (idBytes + copies*int(e.valueBytes.Load()))
	if expected < largeBatch {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, turnWait)
	defer cancel()
	switch {
	case e.turns.Enter(ctx, expected) == nil:
		return func() { e.turns.Leave(expected) }, nil
	case memory.AccountOf(ctx).Pool.IsCrowded():
		return nil, errBusy
	}
	return func() {}, nil // Those before it wait for loads, and hold little.
}

// parseBatch returns the ids as the client wrote them.
func (e *endpoint) parseBatch(w http.ResponseWriter, r *http.Request) ([]string, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err = cmp.Or(err, standings.Refuse(e.name, query)); err != nil {
		return nil, err
	}
	if r.Method != http.MethodPost {
		return query["id"], checkCount(len(query["id"]), "?id=1&id=2")
	}
	body, err := readBody(w, r)
	switch {
	case err != nil:
		return nil, err
	case body.Wait:
		return nil, errWait
	case query.Has("id"):
		return nil, fmt.Errorf("a POST has its ids in its body, as in %s", exampleBody)
	}
	if err := checkCount(len(body.IDs), exampleBody); err != nil {
		return nil, err
	}
	texts := make([]string, len(body.IDs))
	for i, id := range body.IDs {
		texts[i] = string(id)
	}
	return texts, nil
}

// readBatch charges the request's account for the documents that it returns.
func (e *endpoint) readBatch(ctx context.Context, texts []string, latest bool) batch {
	b := batch{items: make([]item, 0, len(texts)), freshness: forever}
	ids, outcomes := make([]string, 0, len(texts)), make([]outcome, len(texts))
	byID, seen := make(map[string]*outcome, len(texts)), make(map[string]bool, len(texts))
	for i, text := range texts {
		if seen[text] {
			continue
		}
		o := &outcomes[i]
		// The local cache must not keep the whole request line.
		if id, err := e.key.Parse(strings.Clone(text)); err != nil {
			o.err = err
		} else if first := byID[id]; first != nil {
			o = first
		} else {
			ids, byID[id] = append(ids, id), o
		}
		b.items, seen[text] = append(b.items, item{text, o}), true
	}
	// The reader holds all the values until the last has come, so they have an account with a limit. That
	// leaves room to ask for one more, of any size.
	account := memory.AccountOf(ctx)
	payloads := &memory.Account{Pool: account.Pool, Own: smallBatch, Limit: maxBatchBytes + codec.MaxValue}
	defer payloads.Keep(0)
	size, found := 0, 0
	var refusal error // Once one value has found no room, the rest are not converted.
	// LookupEach itself fails only if there are too many ids.
	_ = e.values.LookupEach(memory.WithAccount(ctx, payloads), ids, func(id string, entry reader.Entry[codec.Raw], err error) {
		o := byID[id]
		b.freshness = b.freshness.and(e.freshnessOf(entry, latest))
		defer payloads.Give(len(entry.Value))
		if err == nil && refusal != nil {
			o.err = refusal
			return
		}
		doc, err := e.document(ctx, entry, err)
		switch {
		case err != nil:
		case size > 0 && size+len(doc.json) > maxBatchBytes:
			err, refusal = errBatchFull, errBatchFull
		case account.Take(cap(doc.json)) != nil:
			err = errBusy
		default:
			o.doc, size, found = doc, size+len(doc.json), found+1
		}
		if errors.Is(err, errBusy) {
			refusal = err
		}
		o.err = err
	})
	if found > 0 {
		e.valueBytes.Store(int64(size / found))
	}
	b.limitSpellings()
	return b
}

// limitSpellings keeps the response within its limit, although it repeats a value for each spelling of its id.
func (b batch) limitSpellings() {
	size := 0
	for i, it := range b.items {
		switch {
		case it.err != nil:
		case size > 0 && size+len(it.doc.json) > maxBatchBytes:
			b.items[i].outcome = &outcome{err: errBatchFull}
		default:
			size += len(it.doc.json)
		}
	}
}

// check counts the ids that failed. It refuses the whole batch if none was available, or if the
// gateway is busy: a part of the values would then hold room that others are waiting for.
func (b batch) check() (failed int, refusal error) {
	unavailable := 0
	for _, it := range b.items {
		switch {
		case it.err == nil, errors.Is(it.err, errAbsent):
			continue
		case errors.Is(it.err, errBusy):
			return 0, errBusy
		case errors.Is(it.err, errUnavailable):
			unavailable++
		}
		failed++
	}
	if unavailable == len(b.items) {
		return failed, errUnavailable
	}
	return failed, nil
}

// render returns the response, and charges the account for it. The tag is made
// from the values' hashes, which is quicker than hashing the values again.
func (b batch) render(account *memory.Account) (*document, error) {
	var failures []byte
	summary, size := make([]byte, 0, 32*len(b.items)), len(`{"values":{},"errors":{}}`+"\n")
	for _, it := range b.items {
		switch {
		case it.err == nil:
			summary, size = append(appendString(summary, it.text), it.doc.hash[:]...), size+len(it.doc.json)
		case !errors.Is(it.err, errAbsent):
			failures = appendString(appendName(failures, it.text), it.err.Error())
		}
	}
	size += len(summary) + len(failures) // The summary has each name, and more than its punctuation.
	if account.Take(size) != nil {
		return nil, errBusy
	}
	body := append(make([]byte, 0, size), `{"values":{`...)
	for _, it := range b.items {
		if it.err == nil {
			body = append(appendName(body, it.text), it.doc.value()...)
		}
	}
	body = append(append(append(body, `},"errors":{`...), failures...), "}}\n"...)
	return newDocument(body, sha256.Sum256(summary)), nil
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
