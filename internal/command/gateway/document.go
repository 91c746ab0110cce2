package gateway

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/maypok86/otter/v2"

	"github.com/everwarm/everwarm/internal/codec"
)

const (
	// documentBytes limits the cache of documents.
	documentBytes = 64 << 20
	// documentOverhead is the heap that a cached document takes beside its bytes.
	documentOverhead = 300
)

var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// document is the body of a response, with what is derived from it.
type document struct {
	json []byte // ends in a newline
	hash [15]byte
	etag []string // as the value of a header

	compress sync.Once
	gzipped  []byte
}

// newDocument gives a document a weak tag, which is the same with and without gzip.
func newDocument(json []byte, sum [sha256.Size]byte) *document {
	d := &document{json: json}
	copy(d.hash[:], sum[:])
	d.etag = []string{`W/"` + base64.RawURLEncoding.EncodeToString(d.hash[:]) + `"`}
	return d
}

// value returns the JSON without its newline.
func (d *document) value() []byte { return d.json[:len(d.json)-1] }

// weight returns the heap that the document takes, with room for gzip.
func (d *document) weight() int { return documentOverhead + cap(d.json) + len(d.json)/2 }

func (d *document) gzip() []byte {
	d.compress.Do(func() {
		var out bytes.Buffer
		w := compressors.Get().(*gzip.Writer)
		defer compressors.Put(w)
		w.Reset(&out)
		_, _ = w.Write(d.json) // a buffer does not fail
		_ = w.Close()
		d.gzipped = out.Bytes()
	})
	return d.gzipped
}

// documents saves converting, hashing and compressing a value for each request.
// Its key is the payload itself, so an entry cannot go out of date.
type documents struct {
	*otter.Cache[codec.Raw, *document]
}

func newDocuments() documents {
	return documents{otter.Must(&otter.Options[codec.Raw, *document]{
		MaximumWeight: documentBytes,
		Weigher: func(payload codec.Raw, d *document) uint32 {
			return uint32(len(payload) + d.weight())
		},
	})}
}

func (c documents) of(payload codec.Raw) (*document, error) {
	if d, ok := c.GetIfPresent(payload); ok {
		return d, nil
	}
	json, err := codec.AppendJSON(make([]byte, 0, len(payload)*4/3), string(payload))
	if err != nil {
		return nil, err
	}
	json = append(json, '\n')
	d := newDocument(json, sha256.Sum256(json))
	c.Set(payload, d)
	return d, nil
}
