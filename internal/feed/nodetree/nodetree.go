// Package nodetree parses pg_node_tree, the text in which Postgres stores a
// view's query. The format is internal to Postgres, so the package knows only
// its syntax and nothing of particular nodes.
package nodetree

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// Node is a structure such as {VAR :varno 1}, a list such as (1 2), or a word.
// A nil Node stands for NULL or a missing field, and its methods return zeros.
type Node struct {
	kind     string   // of a structure
	fields   []string // of a structure, one for each child
	children []*Node
	word     string
}

// Kind returns a structure's type, such as "VAR".
func (n *Node) Kind() string {
	if n == nil {
		return ""
	}
	return n.kind
}

// Children returns a list's items or the values of a structure's fields.
func (n *Node) Children() []*Node {
	if n == nil {
		return nil
	}
	return n.children
}

// Field returns the value of a structure's field.
func (n *Node) Field(name string) *Node {
	if n == nil || !slices.Contains(n.fields, name) {
		return nil
	}
	return n.children[slices.Index(n.fields, name)]
}

// List returns the items of a field.
func (n *Node) List(field string) []*Node { return n.Field(field).Children() }

// Nth returns an item of a field, counted from 1 as Postgres does.
func (n *Node) Nth(field string, position int) *Node {
	if items := n.List(field); position >= 1 && position <= len(items) {
		return items[position-1]
	}
	return nil
}

// Word returns the text of a word.
func (n *Node) Word() string {
	if n == nil {
		return ""
	}
	return n.word
}

// Text returns the text of a field.
func (n *Node) Text(field string) string { return n.Field(field).Word() }

// Int returns the number in a field, or -1 if it holds none.
func (n *Node) Int(field string) int { return n.Field(field).Number() }

// Number returns the number that a word spells, or -1.
func (n *Node) Number() int {
	number, err := strconv.Atoi(n.Word())
	if err != nil {
		return -1
	}
	return number
}

// Parse returns the tree that text spells. A constant's value becomes the list of its bytes.
func Parse(text string) (*Node, error) {
	p := parser{rest: text}
	p.advance()
	tree := p.value()
	if p.malformed || p.token != "" {
		return nil, errors.New("the query tree that Postgres gave is malformed")
	}
	return tree, nil
}

type parser struct {
	token     string // with its backslashes; empty at the end
	rest      string
	malformed bool
}

// advance moves to the next token, and returns the one before it.
func (p *parser) advance() string {
	const spaces, brackets = " \n\t", "(){}"
	last, text, end := p.token, strings.TrimLeft(p.rest, spaces), 0
	for end < len(text) && strings.IndexByte(spaces+brackets, text[end]) < 0 {
		if text[end] == '\\' {
			end++
		}
		end++
	}
	end = min(max(end, 1), len(text))
	p.token, p.rest = text[:end], text[end:]
	return last
}

func (p *parser) value() *Node {
	switch token := p.advance(); token {
	case "<>":
		return nil
	case "(":
		return p.list(")")
	case "{":
		return p.structure()
	case "", ")", "}":
		p.malformed = true
		return nil
	default:
		return &Node{word: token}
	}
}

func (p *parser) list(closer string) *Node {
	n := &Node{}
	for p.token != closer && !p.malformed {
		n.children = append(n.children, p.value())
	}
	p.advance()
	return n
}

func (p *parser) structure() *Node {
	n := &Node{kind: p.advance()}
	for p.token != "}" && !p.malformed {
		field, named := strings.CutPrefix(p.advance(), ":")
		value := p.value()
		if p.token == "[" { // as in ":constvalue 4 [ 1 0 0 0 ]"
			p.advance()
			value = p.list("]")
		}
		p.malformed = p.malformed || !named
		n.fields, n.children = append(n.fields, field), append(n.children, value)
	}
	p.advance()
	return n
}
