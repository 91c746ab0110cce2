package config

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// sql returns a query. Except after |, YAML joins the lines of a value, so a --
// comment would swallow the line below it. Such a query is refused, since it may
// still run, without its last conditions.
func (n node) sql() (string, error) {
	text, err := n.nonEmptyText()
	if err != nil || n.raw.Style&yaml.LiteralStyle != 0 {
		return text, err
	}
	// YAML's quoted styles escape these characters, so they are left out of the comparison.
	plain := strings.NewReplacer(`'`, "", `"`, "", `\`, "")
	for _, comment := range sqlComments(text) {
		comment = plain.Replace(comment)
		for i := n.raw.Line - 1; i+1 < len(n.doc.lines); i++ {
			line := n.doc.lines[i]
			start := strings.LastIndex(line, "--")
			if start < 0 {
				continue
			}
			next := strings.Fields(plain.Replace(n.doc.lines[i+1]))
			if len(next) == 0 || strings.HasPrefix(next[0], "--") || next[0] == ";" {
				continue
			}
			joined := strings.Join(append(strings.Fields(plain.Replace(line[start:])), next[0]), " ")
			if strings.Contains(strings.Join(strings.Fields(comment), " "), joined) {
				n.line = i + 1
				return "", n.errorf("YAML joins the next line to this -- comment, so Postgres would skip it; write the SQL after |")
			}
		}
	}
	return text, nil
}

// sqlComments returns the -- comments of a query, skipping quoted text and block comments.
func sqlComments(query string) (comments []string) {
	tokens := regexp.MustCompile(`(?s)--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|\$(?:\pL\w*)?\$.*?\$\w*\$`)
	for _, token := range tokens.FindAllString(query, -1) {
		if strings.HasPrefix(token, "--") {
			comments = append(comments, token)
		}
	}
	return comments
}
