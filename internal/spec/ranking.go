package spec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec/setting"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	// MaxMembers is the most members of one board.
	MaxMembers = 10_000_000
	// MaxBuild is the longest that a board's build may take. An envelope cannot record a much longer load.
	MaxBuild = 15 * time.Minute

	maxOrderColumns = 4
)

var (
	// ErrNewColumns means that the database has changed since a ranking's query was prepared. Prepare it again.
	ErrNewColumns = errors.New("the query no longer fits the database")
	// ErrBadData means that the query has failed on some row, as by a division by zero.
	ErrBadData = errors.New("the query failed on a row")
)

// Ranking is a dataset.Ranking whose settings have been parsed.
type Ranking struct {
	Member string
	Order  []OrderColumn
	// Prepare returns the ranking's query as it fits the database now. It is nil until the ranking has a database.
	Prepare func(ctx context.Context) (BoardQuery, error)
}

// OrderColumn is one column of a ranking's order.
type OrderColumn struct {
	Name       string
	Descending bool
}

// BoardQuery reads the rows of boards. Its errors are those of a Load, and may match one of the two above.
type BoardQuery interface {
	Layout() Layout
	// Boards calls add with every row of each board in turn, all as of one moment. It reads a piece at a
	// time, and each piece may take up to timeout. It stops at the first error of add, and returns that.
	Boards(ctx context.Context, ids []string, timeout time.Duration, add func(board int, row Row) error) error
	// Members returns the row of each member, all as of one moment.
	Members(ctx context.Context, members []Member) ([]Row, error)
}

// Layout says how a query's rows are encoded. Rows of different layouts cannot share a board.
type Layout struct {
	Member  cachekey.PartType
	Order   string // the kind of each order column
	Columns string // the keys of a row's msgpack map, one after another
}

// Member names a member of a board. Text is as Postgres prints it.
type Member struct{ Board, Text string }

// Row is one member's row.
type Row struct {
	Member, Order string // as package sortkey encodes them
	Values        string // those of the row's msgpack map, one after another; empty if the member has no row
	Err           error  // why no board can hold the row
}

// RepeatedMember returns the error of a board that has several rows for a member.
func RepeatedMember(member string) error {
	return fmt.Errorf("%w: member %.60q has more than one row; group the query by its member", codec.ErrLimit, member)
}

// ParseRanking reads the settings of a ranking.
func ParseRanking(member, order string) (*Ranking, error) {
	const name = `\s*("(?:[^"]|"")+"|[\pL_][\pL\d_$]*)`
	named := regexp.MustCompile(`^` + name + `\s*$`).FindStringSubmatch(member)
	if named == nil {
		return nil, setting.Refuse("Ranking.Member", "%.60q is not the name of one of the query's columns, such as player", member)
	}
	r := &Ranking{Member: unquote(named[1])}
	column := regexp.MustCompile(`(?i)^` + name + `(?:\s+(asc|desc))?(?:\s+nulls\s+last)?\s*(,|$)`)
	for rest, more := order, true; more; {
		found := column.FindStringSubmatch(rest)
		if found == nil {
			return nil, setting.Refuse("Ranking.Order", "%.60q is not a list of the query's columns, such as \"score desc, reached\"; "+
				"NULLs always come last, and an expression must be a column of the query", order)
		}
		r.Order = append(r.Order, OrderColumn{unquote(found[1]), strings.EqualFold(found[2], "desc")})
		rest, more = rest[len(found[0]):], found[3] != ""
	}
	if len(r.Order) > maxOrderColumns {
		return nil, setting.Refuse("Ranking.Order", "it has %d columns, and the limit is %d", len(r.Order), maxOrderColumns)
	}
	return r, nil
}

// unquote reads a name as Postgres does.
func unquote(name string) string {
	if name[0] == '"' {
		return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
	}
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// fillRanking turns the Ranking of a Def into Boards, and refuses the settings that do not go with it.
func (d *Dataset) fillRanking() (err error) {
	given := d.Ranking
	switch {
	case given == nil:
		return nil
	case d.Load != nil:
		return setting.Refuse("Load", "has no effect on a ranking, whose rows come from Query")
	case d.Rows != dataset.One:
		return setting.Refuse("Rows", "has no effect on a ranking, whose query returns a row for each member")
	}
	if d.Boards, err = ParseRanking(given.Member, given.Order); err != nil {
		return err
	}
	if d.BoardSource == nil {
		return setting.Refuse("Ranking", "has no database; pass the Def to postgres.Define, or leave Ranking out where a refresher loads the dataset")
	}
	d.Boards.Prepare = d.BoardSource(d.Boards)
	d.TTL = cmp.Or(d.TTL, time.Hour)
	return nil
}
