package gateway

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/maypok86/otter/v2"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/memory"
)

const (
	// documentOverhead is the heap that a cached document takes beside its bytes.
	documentOverhead = 300
	// lightDocument is the weight up to which a document counts as part of the connection that sends it.
	lightDocument = 8 << 10
	// compressorBytes is the heap that a gzip.Writer takes.
	compressorBytes = 1 << 20
)

var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// document is the body of a response, with what is derived from it.
type document struct {
	json []byte // ends in a newline
	hash [15]byte
	etag []string // as the value of a header

	compress sync.Mutex
	gzipped  atomic.Pointer[[]byte]

	mu      sync.Mutex
	holders int
	account memory.Account // has its weight while it has holders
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
func (d *document) weight() int { return documentOverhead + cap(d.json) + d.maxGzip() }

// maxGzip returns the size past which gzip is not worth its memory. Base64 shrinks to just over three quarters.
func (d *document) maxGzip() int { return len(d.json) * 4 / 5 }

// hold takes room for the document in the pool of an account. All who hold it at once share that room.
func (d *document) hold(in *memory.Account) error {
	if d.weight() <= lightDocument {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holders == 0 {
		d.account.Pool = in.Pool
		if err := d.account.Take(d.weight()); err != nil {
			return err
		}
	}
	d.holders++
	return nil
}

// release undoes hold.
func (d *document) release() {
	if d.weight() <= lightDocument {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holders--
	if d.holders == 0 {
		d.account.Keep(0)
	}
}

// gzip returns the compressed document. It returns nil if that is not worth it, or if the account has no room to compress.
func (d *document) gzip(account *memory.Account) []byte {
	if zipped := d.gzipped.Load(); zipped != nil {
		return *zipped
	}
	d.compress.Lock()
	defer d.compress.Unlock()
	if zipped := d.gzipped.Load(); zipped != nil {
		return *zipped
	}
	room := compressorBytes + len(d.json) // The buffer grows in steps.
	if account.Take(room) != nil {
		return nil
	}
	defer account.Give(room)
	var out bytes.Buffer
	w := compressors.Get().(*gzip.Writer)
	w.Reset(&out)
	_, _ = w.Write(d.json) // a buffer does not fail
	_ = w.Close()
	w.Reset(nil)
	compressors.Put(w)
	var zipped []byte
	if out.Len() <= d.maxGzip() {
		zipped = bytes.Clone(out.Bytes())
	}
	d.gzipped.Store(&zipped)
	return zipped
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

// of returns the document of a payload. It fails with memory.ErrFull if the account has no room to make it.
func (c documents) of(payload codec.Raw, account *memory.Account) (*document, error) {
	if d, ok := c.GetIfPresent(payload); ok {
		return d, nil
	}
	room := codec.JSONSize(string(payload)) + len("\n")
	if err := account.Take(room); err != nil {
		return nil, err
	}
	defer account.Give(room)
	json, err := codec.AppendJSON(make([]byte, 0, room), string(payload))
	if err != nil {
		return nil, err
	}
	json = append(json, '\n')
	if cap(json) > len(json)*5/4 { // The size of numbers is overestimated.
		json = bytes.Clone(json)
	}
	d := newDocument(json, sha256.Sum256(json))
	c.Set(payload, d)
	if d.weight() > lightDocument {
		c.CleanUp() // It otherwise evicts in the background, and may fall behind by hundreds of documents.
	}
	return d, nil
}
