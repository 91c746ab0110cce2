package store

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// lanes is how many masters get a lane of their own, so that one that is slow
// or down holds up no other's reads.
const lanes = 16

// Read is one id to get, and then its result.
type Read struct {
	ID  string
	Raw string // the key's bytes; empty if it is missing or not a string
	Err error

	ticket  ticket
	owed    bool
	route   *keyRoute     // as it was before the read
	copyKey string        // the copy that is read, if any
	version envelope.Time // what that copy must have
}

// Get reads envelopes, sharing round trips with concurrent callers. It reads a
// hot key from one of its copies, when one is known to be current.
func (d *Dataset) Get(ctx context.Context, reads []Read) {
	many, owing := len(reads) > 1, false
	for i := range reads {
		r := &reads[i]
		r.owed = d.Owes(r.ID)
		owing = owing || r.owed
		if d.pickCopy(r) {
			r.ticket = d.s.laneOf(&d.s.copyLanes, r.copyKey).add(r.copyKey, many)
		} else {
			d.askMain(r, many)
		}
	}
	for i := 0; many && i < len(reads); i++ {
		if l := reads[i].ticket.lane; l != nil && (i == 0 || l != reads[i-1].ticket.lane) {
			l.flush()
		}
	}
	for i := range reads {
		r := &reads[i]
		r.Raw, r.Err = r.ticket.wait(ctx)
		if r.copyKey != "" {
			if h, _, err := envelope.Open(r.Raw); err == nil && h.Version == r.version {
				continue
			}
			d.askMain(r, false)
			r.Raw, r.Err = r.ticket.wait(ctx)
		}
		if r.Err == nil {
			d.sawMain(r)
		}
	}
	if owing {
		d.settleReads(ctx, reads)
	}
}

// settleReads pays the debts of ids that Redis has just answered for, which leaves them missing.
func (d *Dataset) settleReads(ctx context.Context, reads []Read) {
	var ids []string
	for _, r := range reads {
		if r.Err == nil && r.owed {
			ids = append(ids, r.ID)
		}
	}
	err := d.settle(ctx, ids)
	for i, r := range reads {
		if r.Err == nil && r.owed {
			reads[i].Raw, reads[i].Err = "", err
		}
	}
}

func (d *Dataset) askMain(r *Read, more bool) {
	key := d.Key(r.ID)
	r.ticket = d.s.laneOf(&d.s.mainLanes, key).add(key, more)
}

func (s *Store) laneOf(set *[lanes]*lane, key string) *lane {
	return set[s.topology.Load().Master(key)%lanes]
}

func (s *Store) openLanes() {
	for i := range lanes {
		switch {
		case s.cluster == nil && i > 0:
			return
		case s.cluster == nil:
			s.mainLanes[i] = s.newLane(s.mget)
			s.copyLanes[i] = s.mainLanes[i]
		case s.readsReplicas():
			// A replica may lag, so it serves only copies, whose version is checked.
			// GETEX counts as a write, which sends it to the master.
			s.mainLanes[i], s.copyLanes[i] = s.newLane(s.pipelined("getex")), s.newLane(s.pipelined("get"))
		default:
			s.mainLanes[i] = s.newLane(s.pipelined("get"))
			s.copyLanes[i] = s.mainLanes[i]
		}
	}
}

func (s *Store) mget(ctx context.Context, keys []string) ([]string, error) {
	args := append(make([]any, 0, 1+len(keys)), "mget")
	for i := range keys {
		args = append(args, &keys[i]) // a pointer needs no allocation
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	if err := s.rdb.Process(ctx, cmd); redis.IsPermissionError(err) {
		return s.pipelined("get")(ctx, keys)
	}
	return cmd.Result()
}

func (s *Store) pipelined(command string) func(context.Context, []string) ([]string, error) {
	return func(ctx context.Context, keys []string) ([]string, error) {
		pipe := s.rdb.Pipeline()
		cmds := mapped(keys, func(key string) *redis.StringCmd {
			cmd := redis.NewStringCmd(ctx, command, key)
			_ = pipe.Process(ctx, cmd)
			return cmd
		})
		_, _ = pipe.Exec(ctx) // each command has its own error
		replies, refused := make([]string, len(keys)), refusals{}
		for i, cmd := range cmds {
			var err error
			switch replies[i], err = cmd.Result(); {
			case err == nil, errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "WRONGTYPE"):
			case isMigrating(err):
				// The script waits for the slot to settle.
				var reply []string
				if reply, err = s.eval(ctx, s.scripts.get, keys[i:i+1]); err != nil {
					return nil, err
				}
				replies[i] = reply[0]
			case redis.IsPermissionError(err):
				refused[i] = redisconn.Failed(err)
			default:
				return nil, err
			}
		}
		if len(refused) > 0 {
			return replies, refused
		}
		return replies, nil
	}
}

// Peek returns the header bytes of each id's envelope; empty if there is none.
func (d *Dataset) Peek(ctx context.Context, ids []string) ([]string, error) {
	return d.s.evalEach(ctx, d.s.scripts.peek, items{keys: mapped(ids, d.Key)})
}
