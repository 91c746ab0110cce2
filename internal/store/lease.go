package store

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// AnyLoad stands for the Loaded time of whatever envelope is there.
const AnyLoad envelope.Time = -1

// LoadedAt returns the Loaded time of an envelope or header, or zero for a missing one. It
// identifies a load. Marks leave it alone, so a key that is marked without pause can still be leased.
func LoadedAt(raw string) envelope.Time {
	if h, err := envelope.ParseHeader(raw); err == nil {
		return h.Loaded
	} else if raw != "" {
		return AnyLoad
	}
	return 0
}

// Inquiry asks about an id's envelope and lease.
type Inquiry struct {
	ID    string
	Seen  envelope.Time // LoadedAt of the envelope that the caller wants replaced
	Since envelope.Time // when the caller began to wait; zero if it has not yet
	Act   bool          // if the id needs a load and nobody runs one, do what the Look says
	Force bool          // a request for the id starts with Forced
}

// Forced goes before an id in a request, to have it loaded even if it is fresh. No id holds a colon.
const Forced = "::"

// Look is the first step of a load.
type Look struct {
	Inquiries []Inquiry
	// Generation is the one under which a lasting failure must have happened, in order to count.
	Generation uint32
	// Values asks for whole envelopes, unless they are large, and not only their headers.
	Values bool
	// The action is to take the lease for Token. Or it is to send one message on Channel,
	// which is Request and then a NUL and the id for each id.
	Token, Channel, Request string
}

// maxLookValue is the largest envelope that a Look returns whole.
const maxLookValue = redisconn.MaxBytes / redisconn.MaxItems

// LeaseStatus is the answer to an Inquiry.
type LeaseStatus byte

// The answers to an Inquiry.
const (
	Won     LeaseStatus = 'w'
	Held    LeaseStatus = 'h' // by somebody else, who will now announce the end of the load
	Free    LeaseStatus = 'n' // and not taken
	Changed LeaseStatus = 'c' // the envelope is another load than the one seen
	Failed  LeaseStatus = 'f' // a load failed after Inquiry.Since
	Refused LeaseStatus = 'r' // a load would only fail again
)

// Lease is the state of one id's load.
type Lease struct {
	Status LeaseStatus
	Now    envelope.Time // on the id's own master
	Raw    string        // the envelope, or its start; empty if there is none
	Whole  bool          // Raw is all of it
	Err    error         // why it is Failed or Refused
}

// LookStep returns the step that carries out a look.
func (e *Entries) LookStep(look Look) *redisconn.Step {
	last := envelope.HeaderSize - 1
	if look.Values {
		last = maxLookValue
	}
	step := e.withLeases(e.store.look, mapped(look.Inquiries, func(q Inquiry) string { return q.ID }),
		look.Token, fleet.LeaseLife.Milliseconds(), generationTag(look.Generation), last, look.Channel, look.Request, len(e.keyPrefix))
	step.Args = mapped(look.Inquiries, func(q Inquiry) string {
		arg := append(make([]byte, 0, 17), '-')
		if q.Act && q.Force {
			arg[0] = '!'
		} else if q.Act {
			arg[0] = '+'
		}
		arg = binary.BigEndian.AppendUint64(arg, uint64(q.Since))
		if q.Seen != AnyLoad {
			arg = binary.BigEndian.AppendUint64(arg, uint64(q.Seen))
		}
		return string(arg)
	})
	return step
}

// Leases returns the answers to a LookStep that has run.
func (e *Entries) Leases(look Look, step *redisconn.Step) []Lease {
	leases := make([]Lease, len(step.Replies))
	for i, reply := range step.Replies {
		l := Lease{Status: Refused, Now: redisconn.ReadTime(reply[1:])}
		switch status, data := LeaseStatus(reply[0]), reply[9:]; status {
		case 'x':
			l.Err = foreign(step.Keys[i])
		case 'y':
			l.Err = foreign(step.SecondKeys[i])
		case Failed:
			l.Err = remoteFailure(data)
			if data[:1] == passingFailure {
				l.Status = Failed
			}
		default:
			l.Status, l.Raw, l.Whole = status, data, look.Values && len(data) <= maxLookValue
		}
		if l.Whole && l.Raw != "" {
			e.sizes.saw(len(l.Raw))
		}
		leases[i] = l
	}
	return leases
}

// Inquire returns the state of each id's lease, and takes none.
func (e *Entries) Inquire(ctx context.Context, generation uint32, inquiries []Inquiry) ([]Lease, error) {
	look := Look{Inquiries: inquiries, Generation: generation}
	step := e.LookStep(look)
	if err := e.conn.Run(ctx, step); err != nil {
		return nil, err
	}
	return e.Leases(look, step), nil
}

// RenewStep returns a step that extends the leases that token still holds.
func (e *Entries) RenewStep(token string, ids []string) *redisconn.Step {
	return &redisconn.Step{Script: e.store.renew, Keys: mapped(ids, e.LeaseKey), Shared: []any{token, fleet.LeaseLife.Milliseconds()}}
}

// A failed load leaves one of these kinds and a message in its lease's key. A passing
// failure answers only those who were waiting. The other kinds would only happen
// again, so they answer everybody until they expire, or the key or the generation
// changes. They store the generation before their message.
const (
	passingFailure = "p"
	schemaFailure  = "s"
	limitFailure   = "l"
	keyFailure     = "k"

	passingLife       = 2 * time.Second
	maxFailureMessage = 400
)

// Release gives up leases. Waiters in other processes get each id's error, if it has one. If the
// budget for markers has no room for that, they find the lease free at their next poll, and ask again.
func (e *Entries) Release(ctx context.Context, token string, generation uint32, lastingLife time.Duration, ids []string, errs []error) error {
	step := e.announcing(e.store.release, ids, token)
	step.Args = make([]string, len(ids))
	for i, err := range errs {
		kind, life := passingFailure, passingLife
		switch {
		case err == nil:
			continue
		case errors.Is(err, codec.ErrSchema):
			kind, life = schemaFailure+generationTag(generation), lastingLife
		case errors.Is(err, codec.ErrLimit):
			kind, life = limitFailure+generationTag(generation), lastingLife
		case errors.Is(err, cachekey.ErrBadKey):
			kind, life = keyFailure+generationTag(generation), lastingLife
		}
		failure := redisconn.Pack32(uint32(life.Milliseconds())) + kind + fmt.Sprintf("%.*s", maxFailureMessage, err)
		if e.AdmitNote(step.SecondKeys[i], len(failure), life) {
			step.Args[i] = failure
		}
	}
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
	return map[remoteFailure]error{schemaFailure: codec.ErrSchema, limitFailure: codec.ErrLimit, keyFailure: cachekey.ErrBadKey}[f[:1]]
}
