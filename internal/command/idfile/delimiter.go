package idfile

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
)

// sample is the first rows of a file, as one delimiter splits them.
type sample struct {
	delimiter string
	declared  bool // the first line names the delimiter, as in sep=;
	rows      []row
	err       error // why there are no more rows, such as io.EOF
}

func newSample(head []byte, delimiter string) sample {
	if end := bytes.LastIndexAny(head, "\r\n"); len(head) == headSize && end > 0 {
		head = head[:end]
	}
	s := sample{delimiter: delimiter}
	for rows := newRowReader(bytes.NewReader(head), delimiter); len(s.rows) < headRows; {
		var r row
		if r, s.err = rows.next(); s.err != nil {
			break
		}
		s.rows = append(s.rows, row{line: r.line, cells: slices.Clone(r.cells)})
	}
	return s
}

// detectDelimiter returns the first rows, split by the delimiter that the file
// declares. Failing that, it takes the one that gives a header with the key's
// columns, and then the one that splits the most rows.
func (spec columnSpec) detectDelimiter(head []byte) (sample, error) {
	if m := regexp.MustCompile(`^(?i)"?sep=([,;\t|])"?[,;\t ]*(\r|\n|$)`).FindSubmatch(head); m != nil {
		s := newSample(head[len(m[0])-len(m[2]):], string(m[1]))
		s.declared = true
		return s, nil
	}
	var best sample
	var bestScore []int
	tied := false
	for _, delimiter := range []string{",", ";", "\t"} {
		s := newSample(head, delimiter)
		header, split := 0, 0
		if i := slices.IndexFunc(s.rows, spec.isHeader); i >= 0 {
			header = len(s.rows[i].cells)
		}
		for _, r := range s.rows {
			// Under a header of one column, no delimiter is better than another.
			if len(r.cells) > 1 && header != 1 {
				split++
			}
		}
		score := []int{header, split}
		if order := slices.Compare(score, bestScore); order > 0 {
			best, bestScore, tied = s, score, false
		} else if order == 0 && split > 0 {
			tied = true
		}
	}
	if tied && spec.numbers != nil {
		return best, errors.New("line 1: more than one of , ; and tab could split the columns; add a first line such as sep=;")
	}
	return best, nil
}
