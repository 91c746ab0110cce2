package ranking_test

import (
	"errors"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestEachQuestion(t *testing.T) {
	onEach(t, 8, func(t *testing.T, a *arcade) {
		a.start()
		ctx := t.Context()
		local := open[int64, int64](t, a.Client(reader.Config{}), a.def)
		uncached := open[int64, int64](t, a.Client(reader.Config{DisableLocal: true}), testbed.Remote(a.def))
		for _, r := range []*scoreReader{local, a.remote(), uncached} {
			want := func(want string) func(scoreAnswer, error) {
				return func(answer scoreAnswer, err error) {
					t.Helper()
					must(t, err)
					testbed.Equal(t, "the answer", brief(answer), want)
					testbed.Equal(t, "rows is nil", answer.Rows == nil, false)
				}
			}
			want("1:8 2:6 2:7 4:4 4:5 6:2 6:3 8:1 of 8")(r.Page(ctx, 1, 0, 100))
			want("2:7 4:4 4:5 of 8")(r.Page(ctx, 1, 2, 3))
			want("8:1 of 8")(r.Page(ctx, 1, 7, 1000))
			want(" of 8")(r.Page(ctx, 1, math.MaxInt, 1000))
			want(" of 8")(r.Page(ctx, 1, 0, 0))
			want("4:5 of 8")(r.Rank(ctx, 1, 5))
			want("2:7 4:4 4:5 6:2 6:3 of 8")(r.Around(ctx, 1, 5, 2))
			want("1:8 2:6 of 8")(r.Around(ctx, 1, 8, 1))
			want("6:3 8:1 of 8")(r.Around(ctx, 1, 1, 1))
			want("2:7 of 8")(r.Around(ctx, 1, 7, 0))
			want(" of 8")(r.Around(ctx, 1, 99, 5))
			want("2:6 2:7 8:1 of 8")(r.Among(ctx, 1, []int64{1, 7, 99, 6, 7}))
			want(" of 8")(r.Among(ctx, 1, nil))
			want(" of 0")(r.Page(ctx, 2, 0, 100))
			want(" of 0")(r.Around(ctx, 2, 1, 5))
			for game, size := range map[int64]int{1: 8, 2: 0} {
				answer, err := r.Rank(ctx, game, 99)
				testbed.Equal(t, "the error of an unknown member", err, reader.ErrNotFound)
				testbed.Equal(t, "the size beside it", answer.Size, size)
			}
		}
	})
}

func TestConcurrentQuestionsOnManyBoardsGetTheirOwnAnswers(t *testing.T) {
	onEach(t, 600, func(t *testing.T, a *arcade) {
		a.exec("insert into scores select game, id, id * game % 17 from players, generate_series(2, 6) game where id % game > 0")
		a.start()
		r, truth := a.remote(), map[int64][]ranking.Row[score]{}
		for game := range int64(7) {
			truth[game] = a.truth(game)
		}
		var callers sync.WaitGroup
		for caller := range 48 {
			callers.Go(func() {
				for i := range 12 {
					game := int64(1 + (caller+i)%6)
					all := truth[game]
					at, n := (caller*31+i*7)%len(all), []int{0, 3, 499}[i%3]
					answer, err := r.Around(t.Context(), game, all[at].Value.Player, n)
					want := all[max(at-n, 0):min(at+n+1, len(all))]
					switch caller % 3 {
					case 1:
						answer, err = r.Page(t.Context(), game, max(at-n, 0), len(want))
					case 2:
						var members []int64
						for _, row := range want {
							members = append(members, row.Value.Player)
						}
						answer, err = r.Among(t.Context(), game, members)
					}
					if got := brief(answer); err != nil || got != brief(scoreAnswer{Size: len(all), Rows: want}) {
						t.Errorf("game %d at %d, %d each side: %.200s, %v", game, at, n, got, err)
					}
				}
			})
		}
		callers.Wait()
	})
}

func TestPagesComeFromTheLocalCacheAsCopies(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	type tagged struct{ Tags []string }
	a.rank("select id, array[name] as tags from players where id > key.id", "id", "id")
	a.start()
	client := a.Client(reader.Config{})
	r := open[int64, int64](t, client, dataset.Def[int64, tagged]{Name: "scores"})
	for hits := 0; hits < 2; {
		answer, err := r.Page(t.Context(), 0, 0, 1)
		must(t, err)
		testbed.Equal(t, "the rows", answer.Rows, []ranking.Row[tagged]{{Rank: 1, Value: tagged{[]string{"player 1"}}}})
		answer.Rows[0].Rank, answer.Rows[0].Value.Tags[0] = 9, "changed"
		if answer.Source == reader.FromLocal {
			hits++
		}
	}
	a.until("the hits to be counted", func() bool { return client.Counts.Of(dataset.ReadLocal) == 2 })
	before := client.Counts.Of(dataset.ReadRedis)
	answer, err := r.Rank(t.Context(), 0, 2)
	must(t, err)
	testbed.Equal(t, "the source of a rank", answer.Source, reader.FromRedis)
	a.until("the rank to be counted", func() bool { return client.Counts.Of(dataset.ReadRedis) == before+1 })
	testbed.Equal(t, "local reads", client.Counts.Of(dataset.ReadLocal), 2)
}

func TestQuestionsForLargeRows(t *testing.T) {
	a := newArcade(t, sandbox.Single, 1)
	a.rank("select n as player, n as score, repeat('x', 15000) as name from generate_series(key.id, 300) n", "player", "score")
	a.unwatch()
	a.start()
	r := a.remote()
	// The first of these make the others queue, so some share a call that is too large for them together.
	var reads []func() (scoreAnswer, error)
	for offset := range 10 {
		reads = append(reads, testbed.Start(func() (scoreAnswer, error) { return r.Page(t.Context(), 1, offset, 100) }))
	}
	for offset, read := range reads {
		answer, err := read()
		must(t, err)
		testbed.Equal(t, "the rows, and the first", []int{len(answer.Rows), answer.Rows[0].Rank}, []int{100, offset + 1})
	}
	_, pageErr := r.Page(t.Context(), 1, 0, 200)
	_, amongErr := r.Among(t.Context(), 1, testbed.Span(1, 200))
	for _, err := range []error{pageErr, amongErr} {
		if !errors.Is(err, reader.ErrBadKey) || !strings.Contains(err.Error(), "the rows take more than 2 MB; ask for fewer") {
			t.Errorf("got %v", err)
		}
	}
}

func TestBadQuestions(t *testing.T) {
	a := newArcade(t, sandbox.Single, 3)
	a.start()
	r, ctx := a.remote(), t.Context()
	byText := open[int64, string](t, a.Client(reader.Config{}), testbed.Remote(a.def))
	want := func(text string) func(scoreAnswer, error) {
		return func(_ scoreAnswer, err error) {
			t.Helper()
			if !errors.Is(err, reader.ErrBadKey) || !strings.Contains(err.Error(), text) {
				t.Errorf("got %v, want ErrBadKey and %q", err, text)
			}
		}
	}
	want("the limit 1001 is not between 0 and 1000")(r.Page(ctx, 1, 0, 1001))
	want("the limit -1")(r.Page(ctx, 1, 0, -1))
	want("the offset -1 is negative")(r.Page(ctx, 1, -1, 1))
	want("500 rows on each side is not between 0 and 499")(r.Around(ctx, 1, 1, 500))
	want("1001 members")(r.Among(ctx, 1, make([]int64, 1001)))
	want(`member: bad key: "ann" is not a 64-bit integer`)(byText.Rank(ctx, 1, "ann"))

	answer, err := byText.Rank(ctx, 1, "003")
	must(t, err)
	testbed.Equal(t, "another spelling of a number", brief(answer), "1:3 of 3")

	_, err = testbed.For(a.Client(reader.Config{}), testbed.Remote(a.def)).Get(ctx, 1)
	want("is a ranking; read it with package ranking")(scoreAnswer{}, err)
	_, err = reader.For(a.Client(reader.Config{}).Client, a.def)
	want("is a ranking; read it with package ranking")(scoreAnswer{}, err)

	plain := testbed.NewTable(t, a.db, 1).Def()
	a.Worker(plain)
	_, err = open[int64, int64](t, a.Client(reader.Config{}), testbed.Remote(plain)).Page(ctx, 1, 0, 1)
	want("is not a ranking")(scoreAnswer{}, err)
	_, err = ranking.For[int64, int64](a.Client(reader.Config{}).Client, plain)
	want("is not a ranking")(scoreAnswer{}, err)

	type misfit struct{ Name int }
	_, err = open[int64, int64](t, a.Client(reader.Config{}), dataset.Def[int64, misfit]{Name: "scores"}).Page(ctx, 1, 0, 1)
	if !errors.Is(err, reader.ErrSchema) || !strings.Contains(err.Error(), "Name") {
		t.Errorf("a row that does not fit its type: %v", err)
	}
	if _, err = ranking.For[int64, float64](a.Client(reader.Config{}).Client, a.def); err == nil || !strings.Contains(err.Error(), "not float64") {
		t.Errorf("a member that is a float: %v", err)
	}
}
