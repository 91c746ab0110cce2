package board

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/board/sortkey"
	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/redisconn"
)

const (
	// A question is small if it asks for at most smallRows. A batch has so many of either kind.
	smallRows              = 16
	smallBatch, largeBatch = 64, 8
	// maxAnswerBytes is the most that the rows of one call of the script take, which keeps it to a few milliseconds.
	maxAnswerBytes = 2 << 20
)

var errTooLarge = Refusal{fmt.Errorf("%w: the rows take more than 2 MB; ask for fewer", cachekey.ErrBadKey)}

// request is a Question with its board, and with its members encoded. Equal pages are equal requests.
type request struct {
	id          string
	isRun       bool
	first, last int
	members     *[]string
}

func (r request) rows() int {
	if r.isRun {
		return r.last - r.first + 1
	}
	return len(*r.members)
}

// reply is the answer to a request.
type reply struct {
	Answer
	err    error
	noRoom bool // other answers have filled its batch, so it must be asked again
}

type batcher = redisconn.Batcher[request, reply]

func (b *Boards) newBatchers(size int) *redisconn.PerMaster[*batcher] {
	probe := func(r request) request { return request{id: r.id, isRun: true, last: -1} }
	return redisconn.NewPerMaster(b.conn, func() *batcher { return redisconn.NewBatcher(b.conn, size, b.send, probe) })
}

// Ask answers a question, and shares round trips with concurrent callers. The board's members are
// expected to be of a type. Callers may get the same Rows, and must not change them.
func (b *Boards) Ask(ctx context.Context, id string, member cachekey.PartType, q Question) (Answer, error) {
	r := request{id: id, isRun: q.isRun, first: q.first, last: q.last}
	if _, _, isPage := q.Places(); !isPage {
		members := make([]string, len(q.members))
		for i, text := range q.members {
			var err error
			if members[i], err = sortkey.Member(member, text); err != nil {
				return Answer{}, Refusal{fmt.Errorf("member: %w", err)}
			}
		}
		slices.Sort(members)
		r.members = new(slices.Compact(members))
	}
	found, err := b.ask(ctx, r)
	if err == nil && found.Size > 0 && found.member != member && r.members != nil {
		return b.Ask(ctx, id, found.member, q) // Another query has just built the board.
	}
	return found, err
}

func (b *Boards) ask(ctx context.Context, r request) (Answer, error) {
	batchers, key := b.small, ""
	if r.rows() > smallRows {
		batchers = b.large
	}
	if b.conn.IsCluster() {
		key = b.entries.Key(r.id)
	}
	for {
		found, err := batchers().For(key).Add(r, false).Wait(ctx)
		if !found.noRoom {
			return found.Answer, cmp.Or(err, found.err)
		}
	}
}

// Bytes returns what the answer's rows take as Redis has them.
func (a *Answer) Bytes() (bytes int) {
	for i := range a.Rows {
		bytes += len(a.Rows[i].value)
	}
	return bytes
}

// group is the requests for one board in one call of the script, by their places in the batch.
type group struct {
	id            string
	members, runs []int
}

// send answers a batch, in one round trip unless its rows are large. Its calls share redisconn.MaxBytes.
func (b *Boards) send(ctx context.Context, requests []request) ([]reply, error) {
	calls := b.divide(requests)
	steps := make([]*redisconn.Step, len(calls))
	for i, groups := range calls {
		steps[i] = b.scripts.ask.Once(nil, min(maxAnswerBytes, redisconn.MaxBytes/len(calls)))
		for _, g := range groups {
			steps[i].Keys = append(steps[i].Keys, b.entries.Key(g.id), b.key(g.id, "order"), b.key(g.id, "rows"))
			steps[i].Shared = g.appendArguments(steps[i].Shared, requests)
		}
	}
	if err := b.conn.Run(ctx, steps...); err != nil {
		return nil, err
	}
	replies := make([]reply, len(requests))
	var apart []int
	for i, groups := range calls {
		result := results(steps[i].Values)
		for _, g := range groups {
			if len(steps[i].Values) > 0 {
				g.read(&result, requests, replies)
			} else {
				apart = slices.Concat(apart, g.members, g.runs)
			}
		}
	}
	return replies, b.sendApart(ctx, apart, requests, replies)
}

// sendApart gives the requests at some places a call each, because their shared call was
// too large. It stops once their answers take redisconn.MaxBytes.
func (b *Boards) sendApart(ctx context.Context, places []int, requests []request, replies []reply) error {
	bytes := 0
	for _, i := range places {
		switch {
		case len(requests) == 1:
			replies[i].err = errTooLarge
		case bytes >= redisconn.MaxBytes:
			replies[i].noRoom = true
		default:
			alone, err := b.send(ctx, requests[i:i+1])
			if err != nil {
				return err
			}
			replies[i], bytes = alone[0], bytes+alone[0].Bytes()
		}
	}
	return nil
}

// divide returns the groups of each call. A call has at most MaxRows, and on a cluster one board.
func (b *Boards) divide(requests []request) (calls [][]*group) {
	open, rows := map[string]*group{}, MaxRows
	for i, r := range requests {
		rows += max(r.rows(), 1)
		if rows > MaxRows {
			clear(open)
			calls, rows = append(calls, nil), r.rows()
		}
		g := open[r.id]
		if g == nil {
			if b.conn.IsCluster() && len(open) > 0 {
				calls = append(calls, nil)
			}
			g = &group{id: r.id}
			open[r.id], calls[len(calls)-1] = g, append(calls[len(calls)-1], g)
		}
		if r.isRun {
			g.runs = append(g.runs, i)
		} else {
			g.members = append(g.members, i)
		}
	}
	return calls
}

func (g *group) appendArguments(args []any, requests []request) []any {
	start := len(args)
	args = append(slices.Grow(args, 2+len(g.members)+3*len(g.runs)), nil, len(g.runs))
	for _, i := range g.members {
		for j := range *requests[i].members {
			args = append(args, &(*requests[i].members)[j])
		}
	}
	args[start] = len(args) - start - 2
	for _, i := range g.runs {
		r, member := requests[i], ""
		if r.members != nil {
			member = (*r.members)[0]
		}
		args = append(args, member, r.first, r.last)
	}
	return args
}

// results is what remains of the script's result.
type results []any

func (r *results) text() string {
	text, _ := (*r)[0].(string)
	*r = (*r)[1:]
	return text
}

func (r *results) number() int {
	n, _ := (*r)[0].(int64)
	*r = (*r)[1:]
	return int(n)
}

// read takes the group's part of a result, and gives its requests their replies.
func (g *group) read(result *results, requests []request, replies []reply) {
	header, layout, size := result.text(), result.text(), result.number()
	board := reply{Answer: Answer{Header: header, Missing: layout == ""}}
	if !board.Missing && size > 0 {
		board.Size = size
		board.member, board.columns, board.err = parseLayout(layout)
	}
	for _, i := range g.members {
		replies[i] = board
		if board.Size > 0 {
			replies[i].Rows = result.members(*requests[i].members)
		}
	}
	for _, i := range g.runs {
		replies[i] = board
		if board.Size > 0 {
			replies[i].Rows = result.run()
		}
	}
}

func (r *results) members(members []string) []Row {
	rows := make([]Row, 0, len(members))
	for _, member := range members {
		if value, before := r.text(), r.number(); value != "" {
			rows = append(rows, Row{before + 1, member, value})
		}
	}
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Or(a.Rank-b.Rank, strings.Compare(a.member, b.member)) })
	return rows
}

// run reads neighbouring rows. A row that ties with the one before it has the same rank, and any other that of its place.
func (r *results) run() []Row {
	rows, first, rank := make([]Row, r.number()), r.number(), r.number()+1
	last := ""
	for i := range rows {
		value := r.text()
		order, _ := parseValue(value)
		if i > 0 && order != last {
			rank = first + i + 1
		}
		rows[i], last = Row{Rank: rank, value: value}, order
	}
	return rows
}
