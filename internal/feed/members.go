package feed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/report"
)

// memberSet holds members of a ranking, by the text of the pattern that their boards match.
type memberSet map[string]boardMembers

// boardMembers is some members of every board that matches a pattern. That may name all of the key's parts, or none.
type boardMembers struct {
	boards cachekey.Pattern
	texts  map[string]bool
}

func (s memberSet) add(boards cachekey.Pattern, member string) {
	name := fmt.Sprint(boards.Parts, boards.ID)
	if s[name].texts == nil {
		s[name] = boardMembers{boards, map[string]bool{}}
	}
	s[name].texts[member] = true
}

// patterns returns those that do not name one board.
func (s memberSet) patterns(key cachekey.Shape) (patterns []cachekey.Pattern) {
	for _, m := range s {
		if len(m.boards.Parts) < len(key) {
			patterns = append(patterns, m.boards)
		}
	}
	return patterns
}

// findMembers returns an effect's members by board. Where a pattern
// would multiply them past maxKeys, it adds the boards to the effect's keys instead.
func (s *stint) findMembers(ctx context.Context, e *effect) (map[string][]string, error) {
	set, patterns := e.changed.members, e.changed.members.patterns(s.dataset.Key)
	members, n := map[string][]string{}, 0
	for _, m := range set {
		if len(m.boards.Parts) == len(s.dataset.Key) {
			members[m.boards.ID] = slices.Collect(maps.Keys(m.texts))
			n += len(m.texts)
		}
	}
	if len(patterns) == 0 {
		return members, nil
	}
	ids, complete, err := s.cache.Matching(ctx, patterns, maxKeys)
	if !complete {
		e.widen(cause{reason: report.FanOut})
	}
	slices.SortFunc(patterns, func(a, b cachekey.Pattern) int { return slices.Compare(a.Parts, b.Parts) })
	for _, shape := range slices.CompactFunc(patterns, func(a, b cachekey.Pattern) bool { return slices.Equal(a.Parts, b.Parts) }) {
		for _, id := range ids {
			values, _ := cachekey.ValuesAt(id, shape.Parts)
			texts := set[fmt.Sprint(shape.Parts, values)].texts
			if len(texts) > 0 && n+len(texts) > maxKeys {
				e.addChanged("", slices.Values([]string{id}))
			} else if len(texts) > 0 {
				members[id] = union(members[id], slices.Collect(maps.Keys(texts))...)
				n += len(texts)
			}
		}
	}
	return members, err
}

// moveMembers runs the dataset's own query, which may be slow. So it holds no gate for which other datasets would wait.
func (s *stint) moveMembers(ctx context.Context, members map[string][]string) error {
	if len(members) == 0 {
		return nil
	}
	if err := s.cache.MoveMembers(ctx, members, s.rightAt, time.Now().Add(s.patience)); err != nil {
		return fmt.Errorf("moving their members: %w", err)
	}
	return nil
}
