package ranking_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/everwarmtest"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
)

func TestTheTestKitAnswersAsARealBoardDoes(t *testing.T) {
	a := newArcade(t, sandbox.Single, 30)
	a.def.WatchAll, a.def.MaxLag = false, 0
	served := open[int64, int64](t, a.Client(reader.Config{}), a.def)
	client := everwarmtest.NewClient()
	faked, err := ranking.For[int64, int64](client, a.def)
	must(t, err)
	boards, random, rows := everwarmtest.ForRanking[int64, int64](t, client, a.def), rand.New(rand.NewPCG(1, 1)), a.truth(1)
	for _, i := range random.Perm(len(rows)) {
		row := rows[i].Value
		boards.Set(1, row.Player, float64(row.Score), row)
	}

	// Some members and places are off the board, some numbers are past their limits, and game 2 is empty.
	for range 300 {
		game, kind, n := 1+random.Int64N(8)/7, random.IntN(4), random.IntN(12)-1
		members := []int64{random.Int64N(36) - 2, random.Int64N(36), random.Int64N(36)}
		ask := func(r *scoreReader) string {
			var answer scoreAnswer
			switch kind {
			case 0:
				answer, err = r.Page(t.Context(), game, int(members[0]), n)
			case 1:
				answer, err = r.Rank(t.Context(), game, members[0])
			case 2:
				answer, err = r.Around(t.Context(), game, members[0], n)
			case 3:
				answer, err = r.Among(t.Context(), game, members[:max(n, 0)%4])
			}
			return fmt.Sprint(answer.Size, answer.Rows, err)
		}
		testbed.Equal(t, fmt.Sprint("question ", kind, game, members, n), ask(faked), ask(served))
	}
}
