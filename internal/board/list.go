package board

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/everwarm/everwarm/internal/board/sortkey"
	"github.com/everwarm/everwarm/internal/cachekey"
)

// List is a board in memory, for package everwarmtest. Its members are in order of a score, from the highest.
type List struct {
	Member cachekey.PartType

	entries []listEntry // in order
}

type listEntry struct {
	member, value string
	score         float64
}

// Set adds a member's row, or replaces it. The member must be of the list's type.
func (l *List) Set(member string, score float64, payload string) {
	l.Delete(member)
	encoded, _ := sortkey.Member(l.Member, member)
	e := listEntry{encoded, payload, score}
	place, _ := slices.BinarySearchFunc(l.entries, e, func(a, b listEntry) int {
		return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(a.member, b.member))
	})
	l.entries = slices.Insert(l.entries, place, e)
}

// Delete removes a member, if the list has it.
func (l *List) Delete(member string) {
	if place, _ := l.place(member); place >= 0 {
		l.entries = slices.Delete(l.entries, place, place+1)
	}
}

// place returns -1 for a member that the list does not have.
func (l *List) place(member string) (int, error) {
	encoded, err := sortkey.Member(l.Member, member)
	if err != nil {
		return -1, Refusal{fmt.Errorf("member: %w", err)}
	}
	return slices.IndexFunc(l.entries, func(e listEntry) bool { return e.member == encoded }), nil
}

// Ask answers a question as Boards.Ask does.
func (l *List) Ask(q Question) (Answer, error) {
	asked := map[int]bool{}
	start := 0 // the place from which a run counts
	for _, member := range q.members {
		var err error
		if start, err = l.place(member); err != nil {
			return Answer{}, err
		}
		asked[start] = true
	}
	answer, rank := Answer{Size: len(l.entries)}, 1
	for place, e := range l.entries {
		if place > 0 && cmp.Less(e.score, l.entries[place-1].score) {
			rank = place + 1
		}
		inRun := q.isRun && start >= 0 && start+q.first <= place && place <= start+q.last
		if asked[place] || inRun {
			answer.Rows = append(answer.Rows, Row{Rank: rank, member: e.member, value: e.value})
		}
	}
	return answer, nil
}
