package command

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// print writes a command's result: as one line of JSON, or as text whose tabs line up.
func (a *app) print(result any, text func(w io.Writer)) error {
	if a.json {
		return writeJSON(a.stdout, result)
	}
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	text(w)
	return w.Flush()
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// warn says on stderr what the user should know, though the command goes on.
func (a *app) warn(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if a.json {
		_ = writeJSON(a.stderr, map[string]string{"warning": message})
	} else {
		fmt.Fprintln(a.stderr, "warning:", message)
	}
}

// seconds is a duration that JSON shows as a number.
type seconds float64

func inSeconds(d time.Duration) seconds { return seconds(max(d, 0).Milliseconds()) / 1000 }

func (s seconds) String() string {
	return time.Duration(float64(s) * float64(time.Second)).Round(time.Millisecond).String()
}

// shown quotes an id that is empty, or that could upset a terminal or a table.
func shown(id string) string {
	if quoted := strconv.Quote(id); id == "" || quoted[1:len(quoted)-1] != id {
		return quoted
	}
	return id
}

// shownName is like shown, for text that may hold SQL's quoted names. It leaves their quotes as they are.
func shownName(text string) string {
	if bare := strings.ReplaceAll(text, `"`, "'"); shown(bare) == bare {
		return text
	}
	return shown(text)
}

// counted returns "1 id" or "2 ids".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// when returns text if a condition holds.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
