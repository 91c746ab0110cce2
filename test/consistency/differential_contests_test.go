package consistency

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
)

// The boards of each contest are games 1 to 3. The first takes more than one piece to build, and the last is at times empty.
const (
	largeGame, smallGame, tinyGame uint32 = 1, 2, 3
	// gate is the advisory lock for which each build of the large game waits, once it has read its rows.
	gate = 1
)

type memberType string

const (
	integerMember memberType = "integer"
	textMember    memberType = "text"
	uuidMember    memberType = "uuid"
)

// contest is one ranking of the differential test.
type contest struct {
	Name   string
	Member memberType
	Query  string
	Order  []string // columns, each with its direction
}

// contests returns the rankings. The columns of an order alternate in direction, and a flip of 1 reverses them all.
func contests(flip int) []contest {
	each := func(name string, member memberType, column string, order ...string) contest {
		return contest{name, member, fmt.Sprintf(`
			select s.%s as member, p.name, s.version, %s
			from scores s join players p on p.id = s.player where s.game = key.id`, column, strings.Join(order, ", ")), order}
	}
	all := []contest{
		each("integers", integerMember, "number", "big"),
		each("numerics", textMember, "tag", "exact", "day"),
		each("floats", uuidMember, "token", "wide", "small"),
		each("times", integerMember, "number", "span", "narrow", "moment", "clock"),
		{"sums", textMember, `
			select p.name as member, p.name, sum(s.version) as version, sum(s.big) as total, max(s.moment) as reached
			from scores s join players p on p.id = s.player where s.game = key.id group by p.name`, []string{"total", "reached"}},
	}
	for _, c := range all {
		for i := range c.Order {
			c.Order[i] += [...]string{" desc", " asc"}[(i+flip)%2]
		}
	}
	return all
}

// define returns the ranking as the refresher knows it. Nothing expires, so only the test and the feed cause builds.
func (c contest) define(db *pgxpool.Pool) dataset.Def[uint32, map[string]any] {
	atGate := aroundBuild(func(ctx context.Context, ids []string, query func() error) error {
		err := query()
		if err == nil && slices.Contains(ids, strconv.Itoa(int(largeGame))) {
			_, err = db.Exec(ctx, "select pg_advisory_xact_lock_shared($1)", gate)
		}
		return err
	})
	return withHook(postgres.Define(db, dataset.Def[uint32, map[string]any]{
		Name: c.Name, Query: c.Query, WatchAll: true, NullTTL: time.Hour, MaxLag: 2 * time.Second, Timeout: time.Minute,
		Ranking: &dataset.Ranking{Member: "member", Order: strings.Join(c.Order, ", ")},
	}), atGate)
}

// truth returns the query with which Postgres ranks the game $1.
func (c contest) truth() string {
	ties := "member"
	if c.Member == textMember {
		ties += ` collate "C"`
	}
	return fmt.Sprintf(`
		select rank() over (order by %s nulls last), member, name, version::bigint
		from (select $1::int as id) as key, lateral (%s) as q order by 1, %s`, strings.Join(c.Order, " nulls last, "), c.Query, ties)
}
