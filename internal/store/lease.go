package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Where an envelope holds its Loaded and Used times.
const (
	stampAt = 17
	usedAt  = 26
	// publishedSize is how much of the header publish.lua fills in.
	publishedSize = 39
)

// timeBytes returns what there is of the time at an offset.
func timeBytes(raw string, at int) string { return raw[min(len(raw), at):min(len(raw), at+8)] }

// Stamp returns the bytes of an envelope, even a damaged one, that say when it
// was loaded. Marks leave them alone, so a key that is marked without pause
// can still be claimed.
func Stamp(raw string) string { return timeBytes(raw, stampAt) }

// Unseen stands for whatever envelope is there.
const Unseen = "whatever is there"

// Claim asks for an id's lease.
type Claim struct {
	ID    string
	Seen  string        // the Stamp of the envelope that the caller wants replaced, or Unseen
	Since envelope.Time // when the caller began to wait; zero if it has not yet
}

// LeaseStatus is the answer to a Claim.
type LeaseStatus byte

// The answers to a Claim.
const (
	Won     LeaseStatus = 'w'
	Held    LeaseStatus = 'h' // by somebody else
	Free    LeaseStatus = 'n' // and not taken, since there was no token
	Changed LeaseStatus = 'c' // the envelope is another load than the one seen
	Failed  LeaseStatus = 'f' // see Lease.Err
)

// Lease is the state of one id's rebuild.
type Lease struct {
	Status LeaseStatus
	Now    envelope.Time // on the id's own master
	Header string        // the envelope's header bytes
	Err    error
}

// Acquire takes the lease of each id that has not been loaded since it was seen.
// With an empty token it only looks.
func (d *Dataset) Acquire(ctx context.Context, token string, claims []Claim) ([]Lease, error) {
	in := d.withLeases(mapped(claims, func(c Claim) string { return c.ID }), token, LeaseLife.Milliseconds())
	in.args = mapped(claims, func(c Claim) string {
		if c.Seen == Unseen {
			return ""
		}
		return packTime(c.Since) + c.Seen
	})
	replies, err := d.s.evalEach(ctx, d.s.scripts.acquire, in)
	leases := make([]Lease, len(replies))
	for i, reply := range replies {
		l := Lease{Status: Failed, Now: readTime(reply[1:])}
		switch status, data := LeaseStatus(reply[0]), reply[9:]; status {
		case 'x':
			l.Err = foreign(in.keys[i])
		case 'y':
			l.Err = foreign(in.seconds[i])
		case Failed:
			l.Err = remoteFailure(data)
		default:
			l.Status, l.Header = status, data
		}
		leases[i] = l
	}
	return leases, err
}

func (d *Dataset) withLeases(ids []string, shared ...any) items {
	return items{keys: mapped(ids, d.Key), seconds: mapped(ids, d.leaseKey), shared: shared}
}

func foreign(key string) error {
	return fmt.Errorf("the Redis key %q is %w; rename the dataset or set a prefix", key, envelope.ErrForeign)
}

// Renew extends the leases that token still holds.
func (d *Dataset) Renew(ctx context.Context, token string, ids []string) error {
	_, err := d.s.evalEach(ctx, d.s.scripts.renew, items{keys: mapped(ids, d.leaseKey), shared: []any{token, LeaseLife.Milliseconds()}})
	return err
}

// Kinds of failure that a released lease leaves behind. A passing one answers
// only those who were waiting. The others would only happen again, so they
// answer everybody until they expire or the key changes.
const (
	passingFailure = "p"
	schemaFailure  = "s"
	limitFailure   = "l"

	passingLife       = 2 * time.Second
	maxFailureMessage = 400
)

// Release gives up leases. Waiters in other processes get each id's error, if it has one.
func (d *Dataset) Release(ctx context.Context, token string, ids []string, errs []error, ttl time.Duration) error {
	_, err := d.s.evalEach(ctx, d.s.scripts.release, items{
		keys: mapped(ids, d.leaseKey), shared: []any{token},
		args: mapped(errs, func(err error) string {
			kind, life := passingFailure, min(ttl, time.Minute)
			switch {
			case err == nil:
				return ""
			case errors.Is(err, codec.ErrSchema):
				kind = schemaFailure
			case errors.Is(err, codec.ErrLimit):
				kind = limitFailure
			default:
				life = passingLife
			}
			return pack32(uint32(life.Milliseconds())) + kind + fmt.Sprintf("%.*s", maxFailureMessage, err)
		}),
	})
	return err
}

// remoteFailure is the kind and message of another process's failed load.
type remoteFailure string

func (f remoteFailure) Error() string { return string(f[1:]) }

func (f remoteFailure) Unwrap() error {
	return map[remoteFailure]error{schemaFailure: codec.ErrSchema, limitFailure: codec.ErrLimit}[f[:1]]
}

// Publish stores each sealed envelope whose lease token still holds, ends that
// lease, and announces the change. An envelope's Loaded must be the time at
// which its lease was won. Publish returns the envelopes as they were stored,
// and an empty string for each whose lease was lost.
func (d *Dataset) Publish(ctx context.Context, token string, ids, sealed []string, nullTTL time.Duration) ([]string, error) {
	in := d.withLeases(ids, token, nullTTL.Milliseconds(), LeaseLife.Milliseconds())
	in.args = sealed
	replies, err := d.s.evalEach(ctx, d.s.scripts.publish, in)
	if err != nil {
		return nil, err
	}
	stored := make([]string, len(ids))
	var hot []Read
	notices := make([]notice, 0, len(ids))
	for i, reply := range replies {
		if len(reply) == publishedSize {
			reply += sealed[i][publishedSize:]
			stored[i] = reply
		}
		h, err := envelope.ParseHeader(reply)
		if err != nil {
			continue
		}
		// A lease also looks lost to a call that the client sent twice, so announce either way.
		notices = append(notices, notice{ids[i], h.Version})
		if h.Copies > 0 {
			hot = append(hot, Read{ID: ids[i], Raw: stored[i]})
		}
	}
	d.spread(hot, nil)
	if err := d.announce(ctx, notices); err != nil {
		d.s.log.Warn("could not announce new values; other processes learn of them by their recheck", "dataset", d.name, "error", err)
	}
	return stored, nil
}
