package consistency

import (
	"testing"

	"github.com/everwarm/everwarm/pkg/ranking"
)

func TestCheckerOnAnswers(t *testing.T) {
	type rows = []ranking.Row[row]
	// at is a row of board 0. Its score is its id times its version, modulo 11.
	at := func(rank int, id, version uint32) ranking.Row[row] {
		return ranking.Row[row]{Rank: rank, Value: row{ID: id, Version: version}}
	}
	for name, c := range map[string]struct {
		size  int
		rows  rows
		sound bool
	}{
		"a whole board":         {4, rows{at(1, 9, 1), at(2, 2, 3), at(2, 6, 1), at(4, 1, 1)}, true},
		"a part":                {9, rows{at(3, 9, 1), at(9, 1, 1)}, true},
		"dense ranks":           {4, rows{at(1, 9, 1), at(2, 2, 3), at(2, 6, 1), at(3, 1, 1)}, false},
		"a gap in a whole":      {2, rows{at(1, 9, 1), at(3, 1, 1)}, false},
		"ranks from 0":          {2, rows{at(0, 9, 1), at(1, 1, 1)}, false},
		"out of order":          {2, rows{at(1, 1, 1), at(2, 9, 1)}, false},
		"ties out of order":     {2, rows{at(1, 6, 1), at(1, 2, 3)}, false},
		"ties with two ranks":   {2, rows{at(1, 2, 3), at(2, 6, 1)}, false},
		"a member twice":        {2, rows{at(1, 2, 3), at(2, 2, 1)}, false},
		"another board's":       {1, rows{at(1, boardSize, 1)}, false},
		"more than can be here": {boardSize + 1, nil, false},
	} {
		if err := checkAnswer(ranking.Answer[row]{Size: c.size, Rows: c.rows}, 0); (err == nil) != c.sound {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestCheckerOnMembers(t *testing.T) {
	type events = []event
	// Version 3 is committed at 100 ms, and the feed may have taken it by 120 ms.
	commit := events{did(committed, 100, 3)}
	taken := events{commit[0], {span: ms(100, 120), kind: fed, key: someKey, version: 3}}
	cutOff := []fault{{span: ms(150, 400), effects: noRedis}}
	deletedAgain := events{did(written, 6, 6), did(written, 7, 7), did(written, 8, 8)}

	for name, c := range map[string]struct {
		a, b   events
		faults []fault
		want   verdict
	}{
		"a row that was never written":   {a: events{get(200, 7)}, want: neverWritten},
		"a move that was lost":           {a: events{get(200, 2)}, b: taken, want: lostChange},
		"a slow feed":                    {a: events{get(1300, 2)}, b: commit, want: markedLate},
		"stale without a wait":           {a: events{stale(get(1300, 2))}, b: taken, want: waitingUseless},
		"Latest misses a commit":         {a: events{latest(get(102, 2))}, b: commit, want: missedCommit},
		"a page goes back":               {a: events{get(200, 3), local(get(300, 2))}, faults: cutOff, want: wentBack},
		"a stale page goes back":         {a: events{get(200, 3), local(stale(get(300, 2)))}, want: wentBack},
		"a stale page without any Redis": {a: events{get(200, 3), local(stale(get(300, 2)))}, faults: cutOff, want: oldPage},
		"a stale page from an earlier deletion": {
			a: events{get(200, 5), local(stale(get(300, 0))), get(350, 5)}, b: deletedAgain, faults: cutOff, want: fine,
		},
		"a deletion that is undone": {a: events{get(200, 5), get(300, 0), get(350, 5)}, b: deletedAgain, faults: cutOff, want: wentBack},
	} {
		t.Run(name, func(t *testing.T) { wantWorst(t, checkAs(table{Ranked: boardSize}, true, c.a, c.b, c.faults), c.want) })
	}
}
