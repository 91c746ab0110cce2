package feed

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/everwarm/everwarm/internal/cachekey"
	"github.com/everwarm/everwarm/internal/spec"
)

// ListAdvice warns if d's query turns a part of its key into a list. The dataset need not be
// watched or installed. A ranking gets no advice, since GetMany cannot join its boards.
func ListAdvice(ctx context.Context, f *Feed, d *spec.Dataset) ([]Finding, error) {
	hasText := slices.ContainsFunc(d.Key, func(part cachekey.Part) bool { return part.Type == cachekey.Text })
	if !hasText || d.Query == "" || d.Boards != nil {
		return nil, nil
	}
	parts, err := f.listParts(ctx, d)
	if err != nil || len(parts) == 0 {
		return nil, err
	}
	var names []string
	for _, part := range d.Key.Select(parts) {
		names = append(names, "key."+cmp.Or(part.Name, "id"))
	}
	detail := "the query makes an array of " + strings.Join(names, " and ") + ", so each list is loaded and cached by itself"
	if d.Watched() {
		detail += ", and a change cannot be followed to just the lists that it affects"
	}
	return []Finding{{"key", detail + "; key the dataset by one id, and use GetMany to read several", true}}, nil
}

// listParts analyzes the query. A role that may not do so gets what the installer found.
func (f *Feed) listParts(ctx context.Context, d *spec.Dataset) ([]int, error) {
	p, err := f.makePlan(ctx, &spec.Dataset{Def: spec.Def{Name: d.Name, Query: d.Query}, Key: d.Key})
	if isRefusal(err) && d.Watched() {
		p, _, err = f.verify(ctx, d)
	}
	if err != nil {
		return nil, err
	}
	return p.Lists, nil
}
