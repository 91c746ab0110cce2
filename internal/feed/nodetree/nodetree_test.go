package nodetree_test

import (
	"testing"

	"github.com/everwarm/everwarm/internal/feed/nodetree"
)

func TestParse(t *testing.T) {
	const text = `({ENTRY :name :odd\ \{name\} :none <> :expr {CONST :constvalue 4 [ 7 0 -1 0 ] :type 23} :types (o 20 25)})`
	tree, err := nodetree.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	entry := tree.Children()[0]
	constant := entry.Field("expr")
	if entry.Kind() != "ENTRY" || entry.Text("name") != `:odd\ \{name\}` || entry.Field("none") != nil || entry.Nth("types", 3).Number() != 25 ||
		constant.Int("type") != 23 || len(constant.List("constvalue")) != 4 || constant.Nth("constvalue", 1).Number() != 7 {
		t.Errorf("got %+v and %+v", entry, constant)
	}
	if missing := entry.Field("missing"); missing.Int("x") != -1 || missing.Nth("x", 1).Kind() != "" {
		t.Error("a missing field has a value")
	}
	for end := range len(text) {
		if _, err := nodetree.Parse(text[:end]); err == nil {
			t.Errorf("%q was accepted", text[:end])
		}
	}
}
