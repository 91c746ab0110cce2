package pgsql

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/everwarm/everwarm/internal/cachekey"
)

// probe is a query in which a parameter stands in for a text part of the key. It never runs.
// Parsing it makes Postgres name the type that the query compares the part with.
type probe struct {
	text      string
	parameter uint32   // the OID that Postgres named
	typ       *sqlType // that type, or what it stands for if it is a domain
}

// probePart returns nil unless the part is text, and Postgres can name a type for it.
func (s SQL) probePart(ctx context.Context, conn *pgx.Conn, index int) (*probe, error) {
	if s.Key[index].Type != cachekey.Text {
		return nil, nil
	}
	// A test for NULL would leave the parameter without a type.
	text := regexp.MustCompile(partPattern(s.Key[index])+`(\s+is\s+(?:not\s+)?null\b)`).ReplaceAllString(s.Query, "null$1")
	between := regexp.MustCompile(partPattern(s.Key[index])).Split(text, -1)
	p, err := s.tryProbe(ctx, conn, strings.Join(between, "$1"))
	if p != nil || err != nil || len(between) <= 2 {
		return p, err
	}
	// One parameter cannot have two types, as it would if the part is selected as well as compared.
	// So each mention is tried alone, and its type counts if it suits all the others too.
	for i := 1; i < len(between); i++ {
		p, err := s.tryProbe(ctx, conn, strings.Join(between[:i], untypedNull)+"$1"+strings.Join(between[i:], untypedNull))
		if err != nil {
			return nil, err
		} else if p == nil || p.parameter == pgtype.TextOID {
			continue
		}
		if whole, err := s.tryProbe(ctx, conn, strings.Join(between, "("+p.cast("$1::text")+")")); whole != nil || err != nil {
			return p, err
		}
	}
	return nil, nil
}

// tryProbe returns nil if Postgres refuses the query, or finds no parameter in it.
func (s SQL) tryProbe(ctx context.Context, conn *pgx.Conn, query string) (*probe, error) {
	text := s.withoutKey(query, untypedNull)
	described, err := conn.PgConn().Prepare(ctx, "", text, nil)
	if SQLState(err) != "" || (err == nil && len(described.ParamOIDs) != 1) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p := &probe{text: text, parameter: described.ParamOIDs[0]}
	p.typ, err = lookupType(ctx, conn, p.parameter)
	return p, err
}

// partPattern returns a regular expression for the mentions of a part in a query.
func partPattern(part cachekey.Part) string {
	var names []string
	for _, name := range spellings(part) {
		names = append(names, regexp.QuoteMeta(name)+`\b`, `"`+regexp.QuoteMeta(name)+`"`)
	}
	return `(?i)\bkey\.(?:` + strings.Join(names, "|") + `)`
}

// A text part's NULL may take its type from its use, but such a constant cannot stand in GROUP BY or ORDER BY.
const untypedNull, textNull = "null", "(null::text)"

// withoutKey puts NULL in the place of each part of the key.
func (s SQL) withoutKey(query, forText string) string {
	for _, part := range s.Key {
		null := forText
		if part.Type != cachekey.Text {
			null = "(null::" + castName(part) + ")"
		}
		query = regexp.MustCompile(partPattern(part)).ReplaceAllLiteralString(query, null)
	}
	return query
}

// cast casts the part's value where text would be refused (an enum), or would lose the index (citext, char).
func (p *probe) cast(value string) string {
	switch t := p.typ; {
	case t.category == enums:
		// Text that is not a label gives NULL, where a plain cast would fail the batch.
		return fmt.Sprintf("(select label from pg_catalog.unnest(pg_catalog.enum_range(null::%s)) as label where pg_catalog.concat(label) = %s)", t.name, value)
	case t.oid == pgtype.BPCharOID || strings.HasSuffix(t.name, "citext"):
		return value + "::" + t.name
	}
	return value
}

// checkProbes reads the replies to a statement's probes, and fails if a column has got another type since it was written.
func (st statement) checkProbes(pipeline *pgconn.Pipeline) error {
	for _, p := range st.probes {
		reply, err := pipeline.GetResults()
		if err != nil {
			return err
		}
		if described, ok := reply.(*pgconn.StatementDescription); !ok || !slices.Equal(described.ParamOIDs, []uint32{p.parameter}) {
			return errColumnsChanged
		}
	}
	return nil
}
