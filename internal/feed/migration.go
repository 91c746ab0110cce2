package feed

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// asMigration adds the comments that goose needs to a statement. Other tools ignore them.
//
// There is no BEGIN or COMMIT, which would end the tool's own transaction. One statement
// is atomic without them. There is no Down section, since the other tools would run it too.
func (f *Feed) asMigration(statement string) string {
	return `-- +goose Up
-- This installs a change feed in the schema ` + f.schema + `. It was written by "refresher feed sql".
-- Its semicolons are written as \073, since some tools split a migration at each one.
-- +goose StatementBegin
` + statement + `-- +goose StatementEnd
`
}

// doStatement returns a statement that runs a block of PL/pgSQL, and whose only semicolon
// is at its end. With x-multi-statement, golang-migrate splits even inside quotes.
func doStatement(block string) string {
	return "do E'\n" + strings.NewReplacer(`'`, `''`, `\`, `\\`, `;`, `\073`).Replace(block) + "';\n"
}

// encodePlans returns a JSON object with a line for each dataset, since goose reads no line over 4 MB.
// JSON escapes the line breaks in a user's text, so none of that text can pass for a comment to goose.
func encodePlans(plans map[string]*plan) (string, error) {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		object, err := json.Marshal(map[string]*plan{name: plans[name]})
		if err != nil {
			return "", err
		}
		withoutBraces := object[1 : len(object)-1]
		lines = append(lines, string(withoutBraces))
	}
	return fmt.Sprintf("{\n%s\n}", strings.Join(lines, ",\n")), nil
}
