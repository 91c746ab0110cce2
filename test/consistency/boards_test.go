package consistency

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

// score is what the ranking's query computes. It has few values, so there are ties.
func (r row) score() uint32 { return r.ID * r.Version % 11 }

func (w workload) defineRanking(db *pgxpool.Pool) dataset.Def[uint32, row] {
	query := fmt.Sprintf("select %d as shape, id, version, id * version %% 11 as score from ranked where board = key.id", w.Shape)
	return postgres.Define(db, dataset.Def[uint32, row]{
		Name: ranked, Query: query, TTL: w.TTL, NullTTL: w.TTL, WatchAll: true,
		Ranking: &dataset.Ranking{Member: "id", Order: "score desc"},
	})
}

// refundRebuilds gives a ranking its whole budget for rebuilds again.
func (f *fleet) refundRebuilds(name string) {
	rdb := f.redis.Client()
	defer rdb.Close()
	must(rdb.HDel(f.t.Context(), "everwarm:{"+name+"}:state", "rebuilds_from").Err())
}

// readBoards asks two questions about one member at a time, so that the second can be seen to go back.
func (a *actor) readBoards(ctx context.Context) {
	random := a.random(callers + 3)
	background.Repeat(ctx, 30*time.Second/time.Duration(a.Rate), func() {
		member := a.Table.anyMember(random)
		a.read(ctx, member)
		a.read(ctx, member)
	})
}

// readLatestMembers reads with reader.Latest until writing ends, half of the time after a commit of its own.
// Such a read may wait for a rationed build, so it has a goroutine and a deadline of its own.
func (a *actor) readLatestMembers(writing context.Context) {
	ctx, random := context.WithoutCancel(writing), a.random(callers+4)
	for background.Sleep(writing, time.Duration(random.Int64N(int64(time.Second)))) {
		member := a.Table.anyMember(random)
		if random.IntN(2) == 0 {
			_, _ = a.Table.write(ctx, a.db, a.journal, member) // The history shows whether it was committed.
		}
		e := begin()
		e.latest = true
		limited, cancel := context.WithTimeout(ctx, 2*time.Second)
		a.askBoard(reader.Latest(limited), e, member)
		cancel()
	}
}

// askBoard asks any question that shows a member's row if it has one. It records what
// the answer says of each member as a read of that key, and returns that of this member.
func (a *actor) askBoard(ctx context.Context, e event, member uint32) (read event) {
	answer, asked, err := a.anyQuestion(ctx, member)
	e.end, e.source, e.stale = now(), answer.Source, answer.Stale
	if err == nil {
		err = checkAnswer(answer, a.Table.boardOf(member))
	}
	if err != nil {
		e.key = member
		if read = a.recordRead(ctx, e, row{}, err); read.kind == broken {
			log.Printf("member %d: %v: %+v", member, err, answer)
		}
		return read
	}
	rows := map[uint32]row{}
	for _, key := range asked {
		rows[key] = row{}
	}
	for _, r := range answer.Rows {
		rows[r.Value.ID] = r.Value
	}
	for key, value := range rows {
		e.key, err = key, nil
		if value.Version == 0 {
			err = reader.ErrNotFound
		}
		if recorded := a.recordRead(ctx, e, value, err); key == member {
			read = recorded
		}
	}
	return read
}

// anyQuestion also returns the members that the answer must have, unless they are deleted.
func (a *actor) anyQuestion(ctx context.Context, member uint32) (answer ranking.Answer[row], asked []uint32, err error) {
	board := a.Table.boardOf(member)
	asked = []uint32{member}
	switch rand.IntN(4) {
	case 0:
		answer, err = a.boards.Page(ctx, board, 0, boardSize+rand.IntN(2)) // The local cache holds these two apart.
		if err == nil && len(answer.Rows) != answer.Size {
			err = fmt.Errorf("the whole board has %d rows", len(answer.Rows))
		}
		for key := range uint32(boardSize) {
			asked = append(asked, board+key)
		}
	case 1:
		answer, err = a.boards.Around(ctx, board, member, 2)
	case 2:
		asked = append(asked, board+rand.Uint32N(boardSize), board+rand.Uint32N(boardSize))
		answer, err = a.boards.Among(ctx, board, asked)
	default:
		answer, err = a.boards.Rank(ctx, board, member)
		if errors.Is(err, reader.ErrNotFound) {
			err = nil
		}
	}
	return answer, asked, err
}

// checkAnswer says why no state of a board can have given an answer. If the answer has
// as many rows as the board, then these rules leave only the ranks that Postgres gives.
func checkAnswer(answer ranking.Answer[row], board uint32) error {
	if answer.Size > boardSize {
		return errors.New("the board is too large")
	}
	var last ranking.Row[row]
	seen := map[uint32]bool{}
	place := 0 // the earliest that the row can have, counted from 1
	for i, r := range answer.Rows {
		ties := i > 0 && r.Value.score() == last.Value.score()
		switch {
		case r.Value.ID-board >= boardSize || seen[r.Value.ID]:
			return fmt.Errorf("row %d is of another board, or repeats a member", i)
		case i > 0 && (r.Value.score() > last.Value.score() || r.Value.Shape != last.Value.Shape):
			return fmt.Errorf("row %d is out of order, or of another query", i)
		case ties && (r.Rank != last.Rank || r.Value.ID < last.Value.ID):
			return fmt.Errorf("row %d does not follow the row that it ties with", i)
		case !ties && r.Rank <= place:
			return fmt.Errorf("the rank of row %d leaves no room for those before it", i)
		}
		place = max(place+1, r.Rank)
		last, seen[r.Value.ID] = r, true
	}
	if place > answer.Size {
		return errors.New("the ranks go past the board's size")
	}
	return nil
}
