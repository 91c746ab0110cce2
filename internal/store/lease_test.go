package store_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// shelf is the entries of the dataset "sku" in one process.
type shelf struct {
	*testbed.Fleet
	entries *store.Entries
	conn    *redisconn.Conn
	tap     *testbed.Tap
	t       *testing.T
}

func newShelf(t *testing.T) shelf { return shelfOn(t, servers.Fleet(t)) }

func shelfOn(t *testing.T, f *testbed.Fleet) shelf {
	tap := f.Tap()
	p := f.ProcessOn(tap.UniversalClient, engine.Config{})
	return shelf{f, p.Named("sku").Entries, p.Conn, tap, t}
}

func (s shelf) want(status store.LeaseStatus, token string, generation uint32, inquiry store.Inquiry) store.Lease {
	s.t.Helper()
	inquiry.Act = true
	look := store.Look{Token: token, Generation: generation, Inquiries: []store.Inquiry{inquiry}}
	step := s.entries.LookStep(look)
	must(s.t, s.conn.Run(s.t.Context(), step))
	lease := s.entries.Leases(look, step)[0]
	testbed.Equal(s.t, "the status", string(lease.Status), string(status))
	return lease
}

// win takes a lease with the token "ann".
func (s shelf) win(id string) store.Lease {
	s.t.Helper()
	return s.want(store.Won, "ann", 1, store.Inquiry{ID: id, Seen: store.AnyLoad})
}

// publish returns the envelope as it was stored, if it was.
func (s shelf) publish(token, id string, lease store.Lease, payload string) string {
	s.t.Helper()
	h := envelope.Header{Version: lease.Now, Begun: lease.Now, Loaded: lease.Now, Used: lease.Now, Generation: 1, TTL: time.Hour}
	sealed, err := h.Seal([]byte(payload))
	must(s.t, err)
	stored, err := s.entries.Publish(s.t.Context(), store.Loaded{Token: token, IDs: []string{id}, Sealed: []string{sealed}, NullTTL: time.Minute})
	must(s.t, err)
	return stored[0]
}

func TestOnlyTheLeasesHolderStoresAValue(t *testing.T) {
	s := newShelf(t)
	s.want(store.Free, "", 1, store.Inquiry{ID: "1"})
	lease := s.win("1")
	s.win("1") // a client may send a command twice
	s.want(store.Held, "bob", 1, store.Inquiry{ID: "1"})
	testbed.Equal(t, "another's load", s.publish("bob", "1", lease, "\x02"), "")

	stored := s.publish("ann", "1", lease, "\x01")
	if _, payload, err := envelope.Open(stored); payload != "\x01" || stored != s.Raw("sku:1") {
		t.Fatalf("stored %q, %v", stored, err)
	}
	s.want(store.Changed, "bob", 1, store.Inquiry{ID: "1"})
	s.want(store.Won, "bob", 1, store.Inquiry{ID: "1", Seen: store.LoadedAt(stored)})
}

func TestAChangeDuringALoadShowsInWhatIsStored(t *testing.T) {
	s := newShelf(t)
	for id, marks := range map[string][]store.Mark{"0": nil, "1": {store.Refresh()}, "2": {store.Invalidate()}, "3": {store.Invalidate(), store.Refresh()}} {
		lease := s.win(id)
		for _, mark := range marks {
			_, err := s.entries.Mark(t.Context(), mark, []string{id}, nil)
			must(t, err)
		}
		s.publish("ann", id, lease, "\x01")
		if h := s.Header("sku:" + id); h.Version == 0 || h.Marked != (id == "1") || h.Void != slices.Contains(marks, store.Invalidate()) {
			t.Errorf("after %v, the header is %+v", marks, h)
		}
	}
}

func TestAFailureAnswersThoseWhoWaitedOrWouldFailAgain(t *testing.T) {
	s := newShelf(t)
	waitedSince := s.win("1").Now
	s.win("2")
	must(t, s.entries.Release(t.Context(), "ann", 1, time.Hour, []string{"1", "2"}, []error{errors.New("broken"), codec.ErrLimit}))
	testbed.Equal(t, "the failure", s.want(store.Failed, "bob", 1, store.Inquiry{ID: "1", Since: waitedSince}).Err.Error(), "broken")
	s.want(store.Won, "bob", 1, store.Inquiry{ID: "1"})

	if err := s.want(store.Refused, "bob", 1, store.Inquiry{ID: "2"}).Err; !errors.Is(err, codec.ErrLimit) {
		t.Errorf("the lasting failure is %v", err)
	}
	s.want(store.Won, "bob", 2, store.Inquiry{ID: "2"})

	s.win("3")
	must(t, s.entries.Release(t.Context(), "ann", 1, time.Hour, []string{"3"}, []error{cachekey.ErrBadKey}))
	if err := s.want(store.Refused, "bob", 1, store.Inquiry{ID: "3"}).Err; !errors.Is(err, cachekey.ErrBadKey) {
		t.Errorf("the failure of a bad key is %v", err)
	}
}

func TestAKeyThatIsNotOursIsNeitherLeasedNorChanged(t *testing.T) {
	s := newShelf(t)
	must(t, s.RDB.Set(t.Context(), s.Prefix+"sku:1", "theirs", 0).Err())
	marked, err := s.entries.Mark(t.Context(), store.Invalidate(), []string{"1"}, nil)
	must(t, errors.Join(err, s.entries.Discard(t.Context(), "1", "theirs"), s.entries.Touch(t.Context(), []string{"1"})))
	for _, err := range []error{marked[0].Err, s.want(store.Refused, "ann", 1, store.Inquiry{ID: "1"}).Err} {
		if !errors.Is(err, envelope.ErrForeign) {
			t.Errorf("got %v", err)
		}
	}
	testbed.Equal(t, "the key", s.Raw("sku:1"), "theirs")
}
