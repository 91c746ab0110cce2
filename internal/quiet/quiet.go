// Package quiet keeps a lasting fault from flooding the log.
package quiet

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	period = 10 * time.Second
	burst  = 5
)

// Logger returns a logger that passes each warning or error message on at most
// 5 times in 10 seconds, and then says how many it skipped. Nil means slog.Default.
func Logger(log *slog.Logger) *slog.Logger {
	if log == nil {
		log = slog.Default()
	}
	return slog.New(handler{log.Handler(), &tally{messages: map[string]window{}}})
}

type handler struct {
	slog.Handler
	tally *tally
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelWarn {
		skipped, pass := h.tally.add(r.Message, r.Time)
		if !pass {
			return nil
		}
		if skipped > 0 {
			r = r.Clone()
			r.AddAttrs(slog.Int("skipped", skipped))
		}
	}
	return h.Handler.Handle(ctx, r)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.tally}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.tally}
}

type tally struct {
	mu       sync.Mutex
	messages map[string]window // messages are constants, so this stays small
}

type window struct {
	start time.Time
	count int
}

func (t *tally) add(message string, now time.Time) (skipped int, pass bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.messages[message]
	if now.Sub(w.start) >= period {
		skipped, w = max(w.count-burst, 0), window{start: now}
	}
	w.count++
	t.messages[message] = w
	return skipped, w.count <= burst
}
