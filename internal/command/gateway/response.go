package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/memory"
)

// minGzip is the smallest body that is compressed. A smaller one fits a packet anyway.
const minGzip = 1024

// Responses share these values of headers, which saves allocating them.
var (
	typeJSON     = []string{"application/json"}
	encodingGzip = []string{"gzip"}
	noStore      = []string{"no-store"}
	varyPublic   = []string{"Accept-Encoding"}
	varyPrivate  = []string{"Accept-Encoding, Authorization"}
)

// sendShared is sendValue for a document from a cache, which may drop it while a slow client still reads it.
func (e *endpoint) sendShared(w http.ResponseWriter, r *http.Request, doc *document, f freshness) {
	account := memory.AccountOf(r.Context())
	if doc.hold(account) != nil {
		sendError(w, http.StatusServiceUnavailable, errBusy.Error())
		return
	}
	defer doc.release()
	e.sendValue(w, r, doc, f)
}

// sendValue sends a document that other caches may keep, or 304 if the client has it.
func (e *endpoint) sendValue(w http.ResponseWriter, r *http.Request, doc *document, f freshness) {
	header := w.Header()
	header["Etag"], header["Cache-Control"], header["Cache-Status"] = doc.etag, e.cacheControl(f.policy), f.status()
	if !hasTag(r.Header["If-None-Match"], doc.etag[0]) {
		e.sendDocument(w, r, doc)
		return
	}
	header["Vary"] = e.vary()
	limitSendTime(w)
	w.WriteHeader(http.StatusNotModified)
}

func (e *endpoint) sendDocument(w http.ResponseWriter, r *http.Request, doc *document) {
	body := doc.json
	w.Header()["Vary"] = e.vary()
	if len(body) >= minGzip && acceptsGzip(r.Header["Accept-Encoding"]) {
		if zipped := doc.gzip(memory.AccountOf(r.Context())); zipped != nil {
			body, w.Header()["Content-Encoding"] = zipped, encodingGzip
		}
	}
	send(w, http.StatusOK, body)
}

func (e *endpoint) vary() []string {
	if e.Public {
		return varyPublic
	}
	return varyPrivate
}

// hasTag reports whether If-None-Match names a tag, by the weak comparison of RFC 9110.
func hasTag(headers []string, tag string) bool {
	for _, header := range headers {
		if header == "*" || strings.Contains(header, strings.TrimPrefix(tag, "W/")) {
			return true
		}
	}
	return false
}

// acceptsGzip reads Accept-Encoding, in which gzip's own weight counts before that of *.
func acceptsGzip(headers []string) (accepted bool) {
	for _, header := range headers {
		for choice := range strings.SplitSeq(strings.ToLower(header), ",") {
			coding, parameter, _ := strings.Cut(choice, ";")
			weight, weighted := strings.CutPrefix(strings.TrimSpace(parameter), "q=")
			allowed := !weighted || strings.Trim(weight, "0.") != ""
			switch strings.TrimSpace(coding) {
			case "gzip":
				return allowed
			case "*":
				accepted = allowed
			}
		}
	}
	return accepted
}

func send(w http.ResponseWriter, status int, body []byte) {
	header := w.Header()
	header["Content-Type"], header["Content-Length"] = typeJSON, []string{strconv.Itoa(len(body))}
	limitSendTime(w)
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client has gone
}

func limitSendTime(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout)) // it fails if the connection is closed
}

// sendJSON sends a response that no cache may keep.
func sendJSON(w http.ResponseWriter, status int, value any) { sendEncoded(w, status, encode(value)) }

func sendEncoded(w http.ResponseWriter, status int, body []byte) {
	w.Header()["Cache-Control"] = noStore
	w.Header().Set("X-Content-Type-Options", "nosniff") // an error may quote the request
	send(w, status, body)
}

func encode(value any) []byte {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // the gateway's own types all have a JSON form
	return body.Bytes()
}

func sendError(w http.ResponseWriter, status int, message string) {
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	sendJSON(w, status, struct {
		Error string `json:"error"`
	}{fmt.Sprintf("%.500s", message)}) // It may quote a huge request.
}

func refuseUnauthorized(w http.ResponseWriter) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="everwarm"`)
	sendError(w, http.StatusUnauthorized, "this needs the header Authorization: Bearer TOKEN, with the gateway's token")
}

func refuseMethod(w http.ResponseWriter, allowed string) {
	w.Header().Set("Allow", allowed)
	sendError(w, http.StatusMethodNotAllowed, "this path takes "+allowed)
}
