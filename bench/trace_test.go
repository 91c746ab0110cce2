package main

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestGeneratedTraceHasItsDocumentedShape(t *testing.T) {
	tr := generateTrace(replayReferences)
	if !slices.Equal(tr, generateTrace(replayReferences)) {
		t.Error("two generated traces differ")
	}
	counts, last, near := make([]int, tr.ids()), make([]int, tr.ids()), 0
	for i, id := range tr {
		if counts[id] > 0 && i-last[id] <= 1000 {
			near++
		}
		counts[id]++
		last[id] = i
	}
	slices.Sort(counts)
	popular := 0
	for _, n := range counts[len(counts)-1000:] {
		popular += n
	}
	about := func(what string, got, want, tolerance float64) {
		if got < want-tolerance || got > want+tolerance {
			t.Errorf("%s = %g, want about %g", what, got, want)
		}
	}
	about("distinct ids", float64(len(counts)), 70_800, 400)
	about("share of the 1,000 most popular ids", float64(popular)/float64(len(tr)), 0.33, 0.03)
	about("share of repeats within 1,000 references", float64(near)/float64(len(tr)-len(counts)), 0.4, 0.03)
}

func TestReadTrace(t *testing.T) {
	const text = "900 1 0\n\n7,2\n900\n5\n"
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	must(w.Write([]byte(text)))
	check(w.Close())
	for _, c := range []struct{ name, content, wantError string }{
		{"plain", text, ""},
		{"zipped.gz", zipped.String(), ""},
		{"plain.gz", text, "gzip"},
		{"words", "1\nid\n", "words:2: the line does not start with an id"},
		{"empty", "", "no references"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), c.name)
			check(os.WriteFile(path, []byte(c.content), 0o600))
			got, err := readTrace(path, 3)
			if c.wantError == "" {
				if want := (trace{0, 1, 0}); err != nil || !slices.Equal(got, want) {
					t.Errorf("got %v and %v, want %v", got, err, want)
				}
			} else if err == nil || !strings.Contains(err.Error(), c.wantError) {
				t.Errorf("got the error %v, want one with %q", err, c.wantError)
			}
		})
	}
}
