package consistency

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

var errDiffers = errors.New("the board differs from Postgres")

// judge reads one contest, whatever the type of its members.
type judge interface {
	Refresh(ctx context.Context, games ...uint32) error
	RefreshAll(ctx context.Context) error
	Invalidate(ctx context.Context, games ...uint32) error
	// glance reads a board, which has it built if that is due.
	glance(ctx context.Context, game uint32)
	// compare asks for every page and every member of a board that nobody writes to. A wrong answer is errDiffers.
	compare(ctx context.Context, game uint32, random *rand.Rand) error
}

func newJudge(client *reader.Client, db *pgxpool.Pool, c contest) judge {
	open := map[memberType]func(*reader.Client, *pgxpool.Pool, contest) judge{
		integerMember: judgeOf[int64], textMember: judgeOf[string], uuidMember: judgeOf[uuid.UUID],
	}
	return open[c.Member](client, db, c)
}

// entrant is a row of a contest. Each change to a score gives it a new version.
type entrant[M comparable] struct {
	Member  M
	Name    string
	Version int64
}

type typedJudge[M comparable] struct {
	*ranking.Reader[uint32, M, entrant[M]]
	db    *pgxpool.Pool
	truth string
	known map[M]bool // all who were ever seen on any board
}

func judgeOf[M comparable](client *reader.Client, db *pgxpool.Pool, c contest) judge {
	r, err := ranking.For[uint32, M](client, dataset.Def[uint32, entrant[M]]{Name: c.Name})
	must(err)
	return &typedJudge[M]{r, db, c.truth(), map[M]bool{}}
}

func (j *typedJudge[M]) glance(ctx context.Context, game uint32) {
	_, _ = j.Page(ctx, game, 0, firstPage) // It fails if its caller leaves, or the refresher is dead.
}

// firstPage is the length of a page that the local cache keeps from round to round.
const firstPage = 20

func (j *typedJudge[M]) compare(ctx context.Context, game uint32, random *rand.Rand) error {
	found, _ := j.db.Query(ctx, j.truth, game)
	rows, err := pgx.CollectRows(found, func(row pgx.CollectableRow) (r ranking.Row[entrant[M]], err error) {
		err = row.Scan(&r.Rank, &r.Value.Member, &r.Value.Name, &r.Value.Version)
		return r, err
	})
	if err != nil {
		return err
	}
	b := comparison[M]{Reader: j.Reader, game: game, rows: rows}
	b.page(ctx, 0, firstPage)
	for offset, limit := 0, 0; offset <= len(rows); offset += limit {
		limit = 1 + random.IntN(150)
		b.page(ctx, offset, limit)
	}
	strangers := maps.Clone(j.known)
	for place, row := range rows {
		if place == 0 || place == len(rows)-1 || random.IntN(40) == 0 {
			b.rank(ctx, row.Value.Member, b.between(place, place+1))
			b.around(ctx, place, random.IntN(8))
		}
		j.known[row.Value.Member] = true
		delete(strangers, row.Value.Member)
	}
	left := slices.Collect(maps.Keys(strangers))
	for some := range slices.Chunk(left, 200) {
		b.rank(ctx, some[0], nil)
		b.among(ctx, nil, some)
	}
	// Among works out each member's rank by itself, as Rank does, in far fewer calls.
	for places := range slices.Chunk(random.Perm(len(rows)), 200) {
		b.among(ctx, places, left[:min(len(left), 3)])
	}
	return b.asking.Wait()
}

// comparison is concurrent questions about one board, whose true rows are known.
type comparison[M comparable] struct {
	*ranking.Reader[uint32, M, entrant[M]]
	game   uint32
	rows   []ranking.Row[entrant[M]]
	asking errgroup.Group
}

func (b *comparison[M]) between(first, end int) []ranking.Row[entrant[M]] {
	return b.rows[max(first, 0):min(end, len(b.rows))]
}

func (b *comparison[M]) page(ctx context.Context, offset, limit int) {
	b.expect(fmt.Sprintf("Page(%d, %d)", offset, limit), b.between(offset, offset+limit), func() (ranking.Answer[entrant[M]], error) {
		return b.Page(ctx, b.game, offset, limit)
	})
}

func (b *comparison[M]) rank(ctx context.Context, member M, want []ranking.Row[entrant[M]]) {
	b.expect(fmt.Sprintf("Rank(%v)", member), want, func() (ranking.Answer[entrant[M]], error) {
		answer, err := b.Rank(ctx, b.game, member)
		if errors.Is(err, reader.ErrNotFound) {
			return answer, nil
		}
		return answer, err
	})
}

func (b *comparison[M]) around(ctx context.Context, place, n int) {
	member := b.rows[place].Value.Member
	b.expect(fmt.Sprintf("Around(%v, %d)", member, n), b.between(place-n, place+n+1), func() (ranking.Answer[entrant[M]], error) {
		return b.Around(ctx, b.game, member, n)
	})
}

// among asks for the members at some places, and for some that the board does not have.
func (b *comparison[M]) among(ctx context.Context, places []int, strangers []M) {
	members := slices.Clone(strangers)
	for _, place := range places {
		members = append(members, b.rows[place].Value.Member)
	}
	var want []ranking.Row[entrant[M]]
	for _, place := range slices.Sorted(slices.Values(places)) {
		want = append(want, b.rows[place])
	}
	b.expect("Among", want, func() (ranking.Answer[entrant[M]], error) { return b.Among(ctx, b.game, members) })
}

func (b *comparison[M]) expect(question string, want []ranking.Row[entrant[M]], ask func() (ranking.Answer[entrant[M]], error)) {
	b.asking.Go(func() error {
		got, err := ask()
		if err != nil || (got.Size == len(b.rows) && slices.Equal(got.Rows, want)) {
			return err
		}
		same := 0
		for same < min(len(got.Rows), len(want)) && got.Rows[same] == want[same] {
			same++
		}
		return fmt.Errorf("%w: game %d, %s, after %d equal rows: got %+v of %d, want %+v of %d", errDiffers, b.game, question, same,
			got.Rows[same:min(same+2, len(got.Rows))], got.Size, want[same:min(same+2, len(want))], len(b.rows))
	})
}
