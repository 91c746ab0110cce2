package pgsql

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/codec"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/internal/spec/setting"
)

// MemberPart names the part that OfMember adds to a ranking's key.
const MemberPart = "everwarm_member"

// boardSource prepares one ranking's query. It is safe for concurrent use.
type boardSource struct {
	db       *pgxpool.Pool
	sql      SQL
	ranking  *spec.Ranking
	prepared atomic.Pointer[boardQuery] // nil until it is needed, and after a schema change
}

func (s *boardSource) prepare(ctx context.Context) (spec.BoardQuery, error) {
	if q := s.prepared.Load(); q != nil {
		return q, nil
	}
	var q *boardQuery
	err := s.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		q, err = s.plan(ctx, conn.Conn())
		return err
	})
	if err != nil {
		return nil, unprepared(ctx, err)
	}
	s.prepared.Store(q)
	return q, nil
}

// plan prepares the query for whole boards and for single members. Both select the
// order columns a second time, in binary, from which their sort keys are exact.
func (s *boardSource) plan(ctx context.Context, conn *pgx.Conn) (*boardQuery, error) {
	plain, err := s.sql.plan(ctx, conn)
	if err != nil {
		return nil, err
	}
	q := &boardQuery{boardSource: s, columns: plain.columns}
	if q.member, q.layout.Member, err = findMember(plain.columns, s.ranking.Member); err != nil {
		return nil, err
	}
	selected, formats := []string{"q.*"}, make([]int16, 1+len(plain.columns))
	for i, order := range s.ranking.Order {
		kind, err := findOrder(plain.columns, order.Name)
		if err != nil {
			return nil, err
		}
		q.layout.Order += string(kind)
		selected = append(selected, fmt.Sprintf("q.%s as everwarm_order_%d", Identifier(order.Name), i))
		formats = append(formats, pgtype.BinaryFormatCode)
	}
	nulls, err := newRowEncoder(0).row(plain.columns, make([][]byte, len(plain.columns)), 0)
	if err != nil {
		return nil, err
	}
	q.layout.Columns = codec.MapKeys(string(nulls))

	sorted := SQL{Key: s.sql.Key, Query: "select " + strings.Join(selected, ", ") + " from " + subquery(s.sql.Query) + " as q"}
	if q.boards, err = sorted.planUpTo(ctx, conn, spec.MaxMembers+1); err != nil {
		return nil, err
	}
	if q.members, err = sorted.withMember(s.ranking.Member, q.layout.Member).plan(ctx, conn); err != nil {
		return nil, err
	}
	q.boards.formats, q.members.formats = formats, formats
	return q, nil
}

// OfMember returns the query for one member of a ranking's board. Its key has that member as a last part.
func (s SQL) OfMember(ctx context.Context, conn *pgx.Conn, member string) (SQL, error) {
	p, err := s.plan(ctx, conn)
	if err != nil {
		return s, err
	}
	_, memberType, err := findMember(p.columns, member)
	return s.withMember(member, memberType), err
}

func (s SQL) withMember(member string, memberType cachekey.PartType) SQL {
	return SQL{
		Key:   append(slices.Clip(s.Key), cachekey.Part{Name: MemberPart, Type: memberType}),
		Query: fmt.Sprintf("select * from %s as q where q.%s = key.%s", subquery(s.Query), Identifier(member), MemberPart),
	}
}

func findMember(columns []column, name string) (int, cachekey.PartType, error) {
	at, err := findColumn(columns, "Ranking.Member", name)
	if err != nil {
		return 0, "", err
	}
	switch t := columns[at].typ; {
	case orderKindOf(t) == byInteger:
		return at, cachekey.Int, nil
	case t.oid == pgtype.UUIDOID:
		return at, cachekey.UUID, nil
	case t.oid == pgtype.TextOID, t.oid == pgtype.VarcharOID:
		return at, cachekey.Text, nil
	case t.category == TextCategory:
		return 0, "", setting.Refuse("Ranking.Member", "column %q is %s, whose values have several spellings; cast it to text", name, t.name)
	default:
		return 0, "", setting.Refuse("Ranking.Member", "column %q is %s, and a member is an integer, text or a UUID", name, t.name)
	}
}

func findOrder(columns []column, name string) (orderKind, error) {
	at, err := findColumn(columns, "Ranking.Order", name)
	if err != nil {
		return unordered, err
	}
	switch t := columns[at].typ; {
	case t.category == TextCategory:
		return unordered, setting.Refuse("Ranking.Order", "column %q is %s, whose order depends on a collation; "+
			"leave it out, since ties are listed in order of member", name, t.name)
	case orderKindOf(t) == unordered:
		return unordered, setting.Refuse("Ranking.Order", "column %q is %s; order by integers, numeric, floats, timestamps, dates or intervals", name, t.name)
	default:
		return orderKindOf(t), nil
	}
}

func findColumn(columns []column, settingName, name string) (int, error) {
	names := make([]string, len(columns))
	for i, c := range columns {
		if c.name == name {
			return i, nil
		}
		names[i] = Identifier(c.name)
	}
	return 0, setting.Refuse(settingName, "the query has no column %q; its columns are %s", name, strings.Join(names, ", "))
}
