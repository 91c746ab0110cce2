package board

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/internal/board/sortkey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/room"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// usualWait is the longest that a healthy Redis keeps a query waiting between two pieces.
const usualWait = 100 * time.Millisecond

var (
	// ErrLost means that a build has lost its lease or some of its pieces, as in a flush or a failover.
	ErrLost = fmt.Errorf("%w to keep a board while it was built", redisconn.ErrRedis)

	errTooMany  = fmt.Errorf("%w: the board has more than %d members", codec.ErrLimit, spec.MaxMembers)
	errNoneLeft = errors.New("the last board has failed")
)

// Build is the loader of a ranking. It builds each id's board, and returns the value for its envelope
// unless it is empty. token must hold their leases. A build goes in three steps:
//
//  1. It starts a successor beside the board. From then on, commits move members in both.
//  2. It adds the query's rows to the successor, a piece at a time. It leaves out a member that a
//     commit has moved: that row is either newer, or a later commit has yet to move it again.
//  3. It swaps the two. The successor lacks no commit that the board had, so there is nothing to catch up with.
func (b *Boards) Build(ctx context.Context, ds *spec.Dataset, token string, ids []string) (map[string][]byte, dataset.KeyErrors[string], error) {
	for try := 0; ; try++ {
		limited, cancel := context.WithTimeout(ctx, ds.Timeout)
		query, err := ds.Boards.Prepare(limited)
		cancel()
		if err != nil {
			return nil, nil, err
		}
		run := &build{Boards: b, dataset: ds, query: query, name: token + strconv.Itoa(try) + ":", ids: ids, successors: make([]successor, len(ids))}
		err = run.complete(ctx)
		run.abandon()
		switch {
		case errors.Is(err, spec.ErrNewColumns) && try == 0:
		case err == nil || errors.Is(err, redisconn.ErrRedis):
			return run.results(err) // Redis's failure says nothing of the database, or of any one id.
		default:
			return nil, nil, err
		}
	}
}

type queryTimeKey struct{}

// TimeQueries returns a context for Build, and a function that tells how long its queries have taken, apart from stalls of Redis.
func TimeQueries(ctx context.Context) (context.Context, func() time.Duration) {
	total := new(atomic.Int64)
	return context.WithValue(ctx, queryTimeKey{}, total), func() time.Duration { return time.Duration(total.Load()) }
}

// build is one run of the query for some boards.
type build struct {
	*Boards
	dataset    *spec.Dataset
	query      spec.BoardQuery
	name       string
	ids        []string
	successors []successor

	current      int   // the board whose rows are coming
	piece        piece // of that board
	queued, sent []boardStep
	queuedBytes  int
	stalled      time.Duration  // what the query's waits for Redis have taken beyond usualWait
	sending      errgroup.Group // Redis adds one round trip's pieces while the next rows are read.
}

// successor is how far one board has got.
type successor struct {
	pieces, members, bytes int
	err                    error
	swapped, empty         bool
}

// boardStep is a step for one of a build's boards.
type boardStep struct {
	board int
	step  *redisconn.Step
}

func (r *build) complete(ctx context.Context) error {
	layout := layoutOf(r.dataset, r.query)
	if err := r.forEachLeft(ctx, func(i int) *redisconn.Step { return r.step(r.scripts.begin, r.ids[i], r.name, layout) }); err != nil {
		return err
	}
	began := time.Now()
	err := r.query.Boards(ctx, r.ids, r.dataset.Timeout, func(board int, row spec.Row) error { return r.add(ctx, board, row) })
	if total, ok := ctx.Value(queryTimeKey{}).(*atomic.Int64); ok {
		total.Add(int64(time.Since(began) - r.stalled))
	}
	if err == nil || errors.Is(err, errNoneLeft) {
		r.endPiece()
		err = r.send(ctx)
	}
	if err = errors.Join(err, r.awaitSent()); err != nil {
		return err
	}
	emptyLife := 2 * fleet.LeaseLife.Milliseconds()
	return r.forEachLeft(ctx, func(i int) *redisconn.Step {
		return r.step(r.scripts.swap, r.ids[i], r.name, r.successors[i].pieces, emptyLife)
	})
}

// forEachLeft runs a step for each board that has not failed.
func (r *build) forEachLeft(ctx context.Context, stepFor func(board int) *redisconn.Step) error {
	for i := range r.successors {
		if r.successors[i].err == nil {
			r.queued = append(r.queued, boardStep{i, stepFor(i)})
		}
	}
	return errors.Join(r.send(ctx), r.awaitSent())
}

func (r *build) add(ctx context.Context, board int, row spec.Row) error {
	if board != r.current || r.piece.full() {
		r.endPiece()
		r.current = board
	}
	if r.queuedBytes >= pieceBytes/4 {
		began := time.Now()
		err := r.send(ctx)
		r.stalled += max(time.Since(began)-usualWait, 0)
		if err != nil {
			return err
		}
	}
	s := &r.successors[board]
	s.members++
	switch {
	case s.err != nil && board == len(r.ids)-1:
		return errNoneLeft
	case s.err != nil:
	case row.Err != nil:
		s.err = row.Err
	case s.members > spec.MaxMembers:
		s.err = errTooMany
	default:
		r.piece.add(row)
	}
	return nil
}

// endPiece queues the current piece, unless its board has failed.
func (r *build) endPiece() {
	p, s := r.piece, &r.successors[r.current]
	r.piece = piece{}
	if len(p.members) == 0 || s.err != nil {
		return
	}
	s.bytes += p.bytes
	// A small board may take Redis to where the evictor makes room for it. A large one may not, since it may never fit.
	fillShare := room.EvictFrom
	if s.pieces == 0 {
		fillShare = (room.EvictFrom + room.Full) / 2
	}
	step := r.step(r.scripts.add, r.ids[r.current], p.appendTo(r.name, s.pieces, p.bytes, s.bytes, fillShare)...)
	s.pieces++
	r.queued, r.queuedBytes = append(r.queued, boardStep{r.current, step}), r.queuedBytes+p.bytes
}

// send starts a round trip with what is queued, once the last one has ended.
func (r *build) send(ctx context.Context) error {
	if err := r.awaitSent(); err != nil {
		return err
	}
	steps := make([]*redisconn.Step, len(r.queued))
	for i, a := range r.queued {
		steps[i] = a.step
	}
	r.sent, r.queued, r.queuedBytes = r.queued, nil, 0
	r.sending.Go(func() error { return r.run(ctx, steps) })
	return nil
}

// awaitSent waits for the last round trip, and records its results.
func (r *build) awaitSent() error {
	if err := r.sending.Wait(); err != nil {
		return err
	}
	for _, a := range r.sent {
		s := &r.successors[a.board]
		switch result := a.step.Replies[0]; {
		case s.err != nil:
		case result == "lost":
			s.err = ErrLost
		case strings.HasPrefix(result, "repeated"):
			s.err = spec.RepeatedMember(sortkey.MemberText(r.query.Layout().Member, result[len("repeated"):]))
		case result == "full":
			s.err = fmt.Errorf("%w: the board does not fit under Redis's maxmemory; its first %d members take about %d MB, "+
				"and a rebuild needs room for two boards", codec.ErrLimit, s.members, s.bytes>>20)
		case a.step.Script == r.scripts.swap:
			s.swapped, s.empty = true, result == "empty"
		}
	}
	r.sent = nil
	return nil
}

// abandon removes the successors that were not swapped. If it fails, the next commit, build or sweep does that.
func (r *build) abandon() {
	var steps []*redisconn.Step
	for i, s := range r.successors {
		if !s.swapped {
			steps = append(steps, r.step(r.scripts.abandon, r.ids[i], r.name))
		}
	}
	_ = r.run(r.conn.Tasks.CleanupContext(), steps)
}

// results gives unfinished as the error of the boards that have neither failed nor been swapped.
func (r *build) results(unfinished error) (map[string][]byte, dataset.KeyErrors[string], error) {
	infos, err := codec.New[Info]()
	if err != nil {
		return nil, nil, err
	}
	info, err := infos.Encode(Info{format, r.query.Layout().Member})
	payloads, failed := map[string][]byte{}, dataset.KeyErrors[string]{}
	for i, s := range r.successors {
		switch {
		case s.err != nil:
			failed[r.ids[i]] = s.err
		case !s.swapped:
			failed[r.ids[i]] = unfinished
		case !s.empty:
			payloads[r.ids[i]] = info
		}
	}
	return payloads, failed, err
}
