package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 1 << 20

// document is one YAML file while it is being read.
type document struct {
	file  string
	lines []string
	// decoded holds the settings that have been decoded, by their path, so that a later error can name their line.
	decoded map[string]node
}

// readDocument returns the top level of a YAML file.
func readDocument(path string) (node, error) {
	file, err := os.Open(path)
	if err != nil {
		return node{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if err != nil {
		return node{}, err
	}
	if len(data) > maxFile {
		return node{}, fmt.Errorf("%s: the file is larger than the limit of 1 MB", path)
	}
	doc := &document{file: path, lines: strings.Split(string(data), "\n"), decoded: map[string]node{}}
	return doc.parse(string(data))
}

func (d *document) parse(text string) (node, error) {
	root := d.at(1)
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var raw yaml.Node
		switch err := decoder.Decode(&raw); {
		case errors.Is(err, io.EOF) && root.raw == nil:
			return root, root.errorf("the file has no settings")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return root, d.syntaxError(err)
		case isNull(raw.Content[0]):
		case root.raw != nil:
			return root, d.at(raw.Line).errorf("a second YAML document starts here; remove the ---")
		default:
			root.raw, root.line = raw.Content[0], raw.Content[0].Line
		}
	}
}

func (d *document) at(line int) node { return node{doc: d, line: line} }

// syntaxError adds the file and the line to a parser's error. For the usual
// mistakes, such as a tab, it replaces the parser's message with a clearer one.
func (d *document) syntaxError(err error) error {
	if i := slices.IndexFunc(d.lines, func(line string) bool { return !utf8.ValidString(line) }); i >= 0 {
		return d.at(i + 1).errorf("this is not UTF-8; save the file as UTF-8")
	}
	line, cause := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if m := regexp.MustCompile(`^line (\d+): (.*)`).FindStringSubmatch(cause); m != nil {
		line, _ = strconv.Atoi(m[1])
		cause = m[2]
	} else if m := regexp.MustCompile(`^unknown anchor '(.*)'`).FindStringSubmatch(cause); m != nil {
		line = max(1, 1+slices.IndexFunc(d.lines, func(line string) bool { return strings.Contains(line, "*"+m[1]) }))
		cause = "unknown anchor; put a value that starts with * in quotes" // its name may be a secret
	}
	tab, unquoted := regexp.MustCompile(`^ *\t`), regexp.MustCompile(`schedule: +[@*]`)
	// The parser may name a line next to the fault.
	for i := max(line-2, 0); i < min(line+1, len(d.lines)); i++ {
		switch {
		case tab.MatchString(d.lines[i]):
			return d.at(i + 1).errorf("this line is indented with a tab; YAML needs spaces")
		case strings.Contains(d.lines[i], "\u00a0"):
			return d.at(i + 1).errorf("this line has a no-break space; YAML needs plain spaces")
		case unquoted.MatchString(d.lines[i]):
			return d.at(i + 1).errorf(`put a schedule in quotes, as in "@every 1m"`)
		}
	}
	return d.at(line).errorf("invalid YAML at or after this line: %s", cause)
}
