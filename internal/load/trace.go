package load

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/report"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// A read's span is linked to the span of the load that answered it, in whichever process that ran:
//
//  1. A sampled load notes its span in Redis, under the time at which it took its leases.
//  2. The envelope that it stores has that time, as Begun.
//  3. A sampled read that is given the envelope looks the note up, after it has returned.
//
// So neither a read nor a load waits for tracing, and no stored format holds any of it.
const (
	// noteDelay lets the note of a quick load arrive, which is sent beside its query.
	noteDelay = 200 * time.Millisecond
	// maxLinks is as many as OpenTelemetry keeps by default.
	maxLinks = 128
)

func (l *Loader) noteKey(begun envelope.Time) string {
	return l.Conn.DatasetKey(l.Dataset.Name, "span:"+strconv.FormatInt(int64(begun), 10))
}

// traceLoad starts the span of a load of so many ids, if there is a tracer. A load without Redis has no leases.
func (l *Loader) traceLoad(ctx context.Context, ids int, leases []sighting) (_ context.Context, end func()) {
	if l.Reporter.Tracer == nil {
		return ctx, func() {}
	}
	ctx, span := l.Reporter.Tracer.StartLoad(ctx, l.Dataset.Name, ids)
	if reference := span.Reference(); reference != "" {
		// On a Cluster each slot's leases have their own time.
		var notes []*redisconn.Step
		noted, life := map[envelope.Time]bool{}, l.Dataset.Timeout+5*time.Second
		for _, s := range leases {
			if noted[s.Now] {
				continue
			}
			noted[s.Now] = true
			if key := l.noteKey(s.Now); l.Entries.AdmitNote(key, len(reference), life) {
				notes = append(notes, &redisconn.Step{Command: []any{"set", key, reference, "px", life.Milliseconds()}})
			}
		}
		l.Conn.Tasks.Go(func() { _ = l.Conn.Run(l.Conn.Tasks.CleanupContext(), notes...) }) // without them, only links are lost
	}
	return context.WithValue(ctx, spanKey{}, span), func() { span.End(time.Now()) }
}

type spanKey struct{}

// failSpan records an error on the span of the load that ctx belongs to, if it has one.
func failSpan(ctx context.Context, err error) {
	if span, ok := ctx.Value(spanKey{}).(report.Span); ok {
		span.Fail(err)
	}
}

// traceWait waits for a read's requests. If there is a tracer, it makes a span of the wait for those that needed a load.
func (l *Loader) traceWait(ctx context.Context, scheduler *flight.Scheduler, caller flight.Caller, requests []flight.Request) []flight.Result {
	leaveRoom(ctx)
	if l.Reporter.Tracer == nil {
		return scheduler.Await(ctx, caller, requests)
	}
	began := time.Now()
	results := scheduler.Await(ctx, caller, requests)
	waited := slices.DeleteFunc(slices.Clone(results), func(r flight.Result) bool { return r.Status == flight.Found || r.Status == flight.Skipped })
	if len(waited) > 0 {
		l.endWait(l.Reporter.Tracer.StartWait(ctx, l.Dataset.Name, len(waited), began), waited, scheduler == l.online)
	}
	return results
}

// endWait ends the span of a read that has got these results, as of now.
func (l *Loader) endWait(span report.Span, results []flight.Result, online bool) {
	ended := time.Now()
	if i := slices.IndexFunc(results, func(r flight.Result) bool { return r.Err != nil }); i >= 0 {
		span.Fail(results[i].Err)
	}
	var notes []any
	if span.Reference() != "" && online {
		notes = l.notesOf(results)
	}
	link := func() {
		defer span.End(ended)
		background.Sleep(l.Conn.Tasks.Context(), noteDelay)
		references, _ := l.Conn.Eval(l.Conn.Tasks.CleanupContext(), &redisconn.Step{Command: append([]any{"mget"}, notes...)})
		slices.Sort(references)
		for _, reference := range slices.Compact(references) {
			span.Link(reference)
		}
	}
	if len(notes) == 0 || !l.Conn.Tasks.Go(link) {
		span.End(ended)
	}
}

// notesOf returns the keys of the notes of the loads that gave these results.
func (l *Loader) notesOf(results []flight.Result) (keys []any) {
	seen := map[envelope.Time]bool{}
	for _, r := range results {
		if h, err := envelope.ParseHeader(r.Raw); err == nil && !seen[h.Begun] && len(keys) < maxLinks {
			keys, seen[h.Begun] = append(keys, l.noteKey(h.Begun)), true
		}
	}
	return keys
}
