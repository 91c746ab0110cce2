package pgsql

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// nestedStart matches what follows the opening quote of a literal that may spell an array, a row or a range.
// Postgres reads a literal while it parses, and runs the checks of any domain inside such a value.
// Whoever owns that domain could then run code with the rights of whoever only analyzes the query.
const nestedStart = `[^!-~]*[{\[(\\]`

// replaceNested replaces each literal that may spell an array, a row or a range.
func replaceNested(sql string, replace func(literal string) string) string {
	nested := regexp.MustCompile(`^([eE]?'|\$\w*\$)` + nestedStart)
	return tokenPattern().ReplaceAllStringFunc(sql, func(token string) string {
		if nested.MatchString(token) {
			return replace(token)
		}
		return token
	})
}

// Inert returns a query that reads what s does, and that Postgres can parse without running anything.
// Each literal that may spell an array, a row or a range is either known to be text, or replaced by NULL.
// It must not be called inside a transaction, because it tries statements that may fail.
func (s SQL) Inert(ctx context.Context, conn *pgx.Conn) (SQL, error) {
	const syntaxError, null = "42601", " null "
	replacements := map[string]string{}
	replaceNested(s.Query, func(literal string) string {
		replacements[literal] = literal
		return literal
	})
	replaced := func(by map[string]string) string {
		return replaceNested(s.Query, func(literal string) string { return by[literal] })
	}
	withParameter := func(wanted, forText string) string {
		return s.withoutKey(replaceNested(s.Query, func(literal string) string {
			if literal == wanted {
				return " $1 "
			}
			return replacements[literal]
		}), forText)
	}
	// Only a literal may follow the name of a type, as in jsonb '{}'. The missing table lets Postgres check only the syntax.
	for literal := range replacements {
		_, err := conn.PgConn().Prepare(ctx, "", "select from pg_catalog.everwarm_missing, "+subquery(withParameter(literal, untypedNull))+" as q", nil)
		if SQLState(err) == "" {
			return s, err
		} else if SQLState(err) != syntaxError {
			replacements[literal] = null
		}
	}
	for literal, replacement := range replacements {
		if replacement != null {
			continue
		}
		described, err := conn.PgConn().Prepare(ctx, "", withParameter(literal, untypedNull), nil)
		if IsBadQuery(err) {
			described, err = conn.PgConn().Prepare(ctx, "", withParameter(literal, textNull), nil)
		}
		if err == nil && slices.Equal(described.ParamOIDs, []uint32{pgtype.TextOID}) {
			replacements[literal] = " " + literal + "::pg_catalog.text "
		} else if err != nil && !IsBadQuery(err) {
			return s, err
		}
	}
	s.Query = replaced(replacements)
	return s, nil
}

// InertStatements returns the statements of an SQL function's body as subqueries, in which each
// parameter such as $1 is a column of the relation named arguments. It returns nil unless
// Postgres can parse them without running anything, however hostile their author was.
func InertStatements(body, arguments string) (statements []string) {
	const end = "\x00" // No text in Postgres holds it.
	parameter := regexp.MustCompile(`^\$(\d+)$`)
	body = replaceNested(body, func(string) string { return " null " })
	body = tokenPattern().ReplaceAllStringFunc(body, func(token string) string {
		switch {
		case token == ";":
			return end
		case strings.HasPrefix(token, "--"), strings.HasPrefix(token, "/*"):
			return " "
		case parameter.MatchString(token):
			return "(" + Identifier(arguments, token) + ")"
		}
		return token
	})
	// This holds even if the text was split into other tokens than Postgres would find.
	if regexp.MustCompile(`['$]` + nestedStart + `|[uU]&'`).MatchString(body) {
		return nil
	}
	for statement := range strings.SplitSeq(body, end) {
		if strings.TrimSpace(statement) != "" {
			statements = append(statements, "("+statement+"\n)")
		}
	}
	return statements
}
