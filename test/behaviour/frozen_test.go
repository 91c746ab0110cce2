package behaviour_test

import (
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/seal"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
)

// After an outage, every local entry must be read from Redis again. Redis may freeze before that is done.
func TestACachedKeyDoesNotWaitForARedisThatFreezesAgain(t *testing.T) {
	inModes(t, func(m mode) bool { return m.local && mixed(m) }, func(t *testing.T, w *world) {
		s := w.shop(2)
		r, wire := s.tapped()
		warm(w, r, 1)
		warm(w, r, 2)
		s.Set(1, 50)
		other := s.process()
		must(t, other.RefreshAndWait(t.Context(), 1))
		topic := seal.Open(r).Topic
		topic.Reset() // as after a reconnection

		thaw := wire.freeze()
		values, err := r.GetMany(t.Context(), span(1, 2))
		must(t, err)
		equal(t, "the values", len(values), 2)
		equal(t, "the value is stale", lookup(t, r, 1).Stale, true)
		equal(t, "the reads waited for the timeout", w.Log.Has("not answering reads"), false)
		thaw()
		awaitPrice(t, r, 1, 50)
	})
}

func TestARedisThatIsTooSlowForEveryReadStillBringsTheNewValue(t *testing.T) {
	inModes(t, once, func(t *testing.T, w *world) {
		s, tap := w.shop(1), w.Tap()
		r := testbed.For(w.ClientOn(tap.UniversalClient, reader.Config{}), s.def)
		warm(w, r, 1)
		s.Set(1, 50)
		must(t, s.process().RefreshAndWait(t.Context(), 1))
		// No reply comes while a caller waits for it.
		var reading sync.RWMutex
		tap.Around(func(_ testbed.Trip, send func() error) error {
			err := send()
			reading.RLock()
			defer reading.RUnlock()
			return err
		})
		eventually(t, "the new price", func() bool {
			reading.Lock()
			defer reading.Unlock()
			return get(t, r, 1).Price == 50
		})
	})
}
