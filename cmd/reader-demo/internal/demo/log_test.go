package demo

import (
	"strings"
	"testing"
)

func TestOnlyNewsIsCopied(t *testing.T) {
	const url = "http://127.0.0.1:8080"
	var log, want, got strings.Builder
	for _, line := range []struct {
		text string
		news bool
	}{
		{`time=1 level=WARN msg="could not load" dataset=sku error="read tcp 127.0.0.1:5001: timeout"`, true},
		{`time=2 level=WARN msg="could not load" dataset=feed error="read tcp 127.0.0.1:61002: timeout" skipped=8`, false},
		{`time=3 level=WARN msg="could not load" dataset=sku error="no table \"skus\""`, true},
		{`time=4 level=WARN msg="could not load" dataset=sku error="no table \"skus\" or view"`, true},
		{`time=5 level=ERROR msg="could not load" dataset=sku error="no table \"skus\""`, true},
		{`time=6 level=WARN msg=stopped`, true},
		{`time=7 level=WARN msg=stopped`, false},
		{`panic: level=WARN msg=stopped`, true},
		{`	main.go:12`, true},
		{`	main.go:12`, true},
	} {
		log.WriteString(line.text + "\n")
		if line.news {
			want.WriteString(line.text + "\n")
		}
	}
	const unfinished = "refresher: a fatal error with no newline"
	copyNews(&got, strings.NewReader(log.String()+unfinished), url)

	const reminder = "\nThe demo is at " + url + " and prints each kind of warning only once.\n\n"
	before, after, reminded := strings.Cut(got.String(), reminder)
	if !reminded || before+after != want.String()+unfinished {
		t.Errorf("got:\n%s\nwant, with one reminder of the URL:\n%s", &got, want.String()+unfinished)
	}
}
