package store

import (
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// tinyValue is the largest envelope that is as cheap to read as its header alone.
	tinyValue = 512
	// largeValue is the size from which reads are kept apart from others.
	largeValue = 128 << 10
	// A read has room for between minLimit and maxLimit bytes.
	minLimit = 2 << 10
	maxLimit = envelope.HeaderSize + codec.MaxValue
	// largeMemory is how long after a large value its dataset is expected to have more.
	largeMemory = time.Minute
)

// sizes is what a process has seen of the sizes of a dataset's envelopes. Updates that
// cross may be lost, which costs at most a round trip.
type sizes struct {
	recent  atomic.Int64 // the largest of late; zero if it is under half of minLimit
	largest atomic.Int64 // the largest of all
	largeAt atomic.Int64 // when one was last large, in Unix nanoseconds; zero if none has been
}

// saw records a size. Small ones are the usual case, and write nothing.
func (s *sizes) saw(size int) {
	if int64(size) > s.largest.Load() {
		s.largest.Store(int64(size))
	}
	if size >= largeValue {
		s.largeAt.Store(time.Now().UnixNano())
	}
	last := s.recent.Load()
	next := max(int64(size), last*15/16)
	if next < minLimit/2 {
		next = 0
	}
	if next != last {
		s.recent.Store(next)
	}
}

// limit returns the room that the next value most likely fits.
func (s *sizes) limit() int { return min(max(int(s.recent.Load())*3/2, minLimit), maxLimit) }

// areTiny reports whether no value has been larger than tinyValue.
func (s *sizes) areTiny() bool { return s.largest.Load() <= tinyValue }

// mayBeLarge reports whether so many values may take far more than their limits together. They
// may if the dataset has had a large value lately, or if they are many and it has shown none yet.
func (s *sizes) mayBeLarge(values int) bool {
	at := s.largeAt.Load()
	return (at != 0 && time.Since(time.Unix(0, at)) < largeMemory) || (values > largeBatch && s.largest.Load() == 0)
}
