package pgsql

import (
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Identifier quotes a name, which may have a schema before it.
func Identifier(names ...string) string { return pgx.Identifier(names).Sanitize() }

// Literal quotes text, whatever standard_conforming_strings is.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// DollarQuoted quotes a block of code, with a tag that the code does not hold.
func DollarQuoted(code string) string {
	tag := "$code"
	for strings.Contains(code, tag+"$") {
		tag += "_"
	}
	return tag + "$\n" + code + "\n" + tag + "$"
}

// tokenPattern matches a token of SQL. Its group matches those that are comments or semicolons.
func tokenPattern() *regexp.Regexp {
	return regexp.MustCompile(`(?s)(--[^\n]*|/\*.*?\*/|;)|[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"[^"]*"|\$(?:\pL\w*)?\$.*?\$\w*\$|\$?\w+|\S`)
}

// subquery puts a query in parentheses, without the semicolons and comments that end it.
func subquery(query string) string {
	end := 0
	for _, token := range tokenPattern().FindAllStringSubmatchIndex(query, -1) {
		if token[2] < 0 {
			end = token[1]
		}
	}
	return "(" + query[:end] + "\n)"
}

// snakeCase turns GameID into game_id, and HTTPCode into http_code.
func snakeCase(name string) string {
	name = regexp.MustCompile(`(\p{Lu})(\p{Lu}\p{Ll})`).ReplaceAllString(name, "${1}_$2")
	return strings.ToLower(regexp.MustCompile(`([\p{Ll}\d])(\p{Lu})`).ReplaceAllString(name, "${1}_$2"))
}
