package store

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// Stamp identifies the load that an envelope holds. Marks leave it alone, so a
// key that is marked without pause can still be claimed.
type Stamp string

// AnyStamp stands for whatever envelope is there.
const AnyStamp Stamp = "whatever is there"

// StampOf returns the stamp of an envelope or header. It is empty for a missing one.
func StampOf(raw string) Stamp {
	if h, err := envelope.ParseHeader(raw); err == nil {
		return Stamp(redisconn.PackTime(h.Loaded))
	} else if raw != "" {
		return AnyStamp
	}
	return ""
}

// Claim asks for an id's lease.
type Claim struct {
	ID    string
	Seen  Stamp         // of the envelope that the caller wants replaced
	Since envelope.Time // when the caller began to wait; zero if it has not yet
}

// LeaseStatus is the answer to a Claim.
type LeaseStatus byte

// The answers to a Claim.
const (
	Won     LeaseStatus = 'w'
	Held    LeaseStatus = 'h' // by somebody else, who will now announce the end of the load
	Free    LeaseStatus = 'n' // and not taken, since there was no token
	Changed LeaseStatus = 'c' // the envelope is another load than the one seen
	Failed  LeaseStatus = 'f' // a load failed after Claim.Since
	Refused LeaseStatus = 'r' // a load would only fail again
)

// Lease is the state of one id's load.
type Lease struct {
	Status LeaseStatus
	Now    envelope.Time // on the id's own master
	Header string        // the envelope's header bytes
	Err    error         // why it is Failed or Refused
}

// AcquireStep returns a step that takes the lease of each id that has not been
// loaded since it was seen. With an empty token it only looks. A lasting
// failure counts only if it happened under the given generation.
func (e *Entries) AcquireStep(token string, generation uint32, claims []Claim) *redisconn.Step {
	step := e.withLeases(e.store.acquire, mapped(claims, func(c Claim) string { return c.ID }),
		token, fleet.LeaseLife.Milliseconds(), generationTag(generation))
	step.Args = mapped(claims, func(c Claim) string {
		if c.Seen == AnyStamp {
			return ""
		}
		return redisconn.PackTime(c.Since) + string(c.Seen)
	})
	return step
}

// Leases returns the answers to an AcquireStep that has run.
func Leases(step *redisconn.Step) []Lease {
	leases := make([]Lease, len(step.Replies))
	for i, reply := range step.Replies {
		l := Lease{Status: Refused, Now: redisconn.ReadTime(reply[1:])}
		switch status, data := LeaseStatus(reply[0]), reply[9:]; status {
		case 'x':
			l.Err = foreign(step.Keys[i])
		case 'y':
			l.Err = foreign(step.SecondKeys[i])
		case Failed:
			if l.Err = remoteFailure(data); data[:1] == passingFailure {
				l.Status = Failed
			}
		default:
			l.Status, l.Header = status, data
		}
		leases[i] = l
	}
	return leases
}

// Look returns the state of each id's lease, and takes none.
func (e *Entries) Look(ctx context.Context, generation uint32, claims []Claim) ([]Lease, error) {
	step := e.AcquireStep("", generation, claims)
	if err := e.conn.Run(ctx, step); err != nil {
		return nil, err
	}
	return Leases(step), nil
}

// RenewStep returns a step that extends the leases that token still holds.
func (e *Entries) RenewStep(token string, ids []string) *redisconn.Step {
	return &redisconn.Step{Script: e.store.renew, Keys: mapped(ids, e.leaseKey), Shared: []any{token, fleet.LeaseLife.Milliseconds()}}
}

// A failed load leaves one of these kinds and a message in its lease's key. A passing
// failure answers only those who were waiting. The other kinds would only happen
// again, so they answer everybody until they expire, or the key or the generation
// changes. They store the generation before their message.
const (
	passingFailure = "p"
	schemaFailure  = "s"
	limitFailure   = "l"

	passingLife       = 2 * time.Second
	maxFailureMessage = 400
)

// Release gives up leases. Waiters in other processes get each id's error, if it has one.
func (e *Entries) Release(ctx context.Context, token string, generation uint32, ttl time.Duration, ids []string, errs []error) error {
	step := e.announcing(e.store.release, ids, token)
	step.Args = mapped(errs, func(err error) string {
		kind, life := passingFailure, passingLife
		switch {
		case err == nil:
			return ""
		case errors.Is(err, dataset.ErrUnavailable): // Even if it wraps one of those below, which a loader's own read has met.
		case errors.Is(err, codec.ErrSchema):
			kind, life = schemaFailure+generationTag(generation), min(ttl, time.Minute)
		case errors.Is(err, codec.ErrLimit):
			kind, life = limitFailure+generationTag(generation), min(ttl, time.Minute)
		}
		return redisconn.Pack32(uint32(life.Milliseconds())) + kind + fmt.Sprintf("%.*s", maxFailureMessage, err)
	})
	if err := e.conn.Run(ctx, step); err != nil {
		return err
	}
	return e.conn.Run(ctx, e.topic.Deliver(step))
}

func generationTag(generation uint32) string {
	return hex.EncodeToString([]byte(redisconn.Pack32(generation)))
}

// remoteFailure is the kind and message of another process's failed load.
type remoteFailure string

func (f remoteFailure) Error() string { return string(f[1:]) }

func (f remoteFailure) Unwrap() error {
	return map[remoteFailure]error{schemaFailure: codec.ErrSchema, limitFailure: codec.ErrLimit}[f[:1]]
}
