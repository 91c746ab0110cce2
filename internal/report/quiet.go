package report

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	quietPeriod = 10 * time.Second
	quietBurst  = 5
)

// Quiet returns a logger that writes each warning or error message to log at
// most 5 times in 10 seconds. The next one that it writes says how many were
// skipped. A nil log means slog.Default.
func Quiet(log *slog.Logger) *slog.Logger {
	if log == nil {
		log = slog.Default()
	}
	return slog.New(rateLimitHandler{log.Handler(), &limiter{windows: map[string]window{}}})
}

type rateLimitHandler struct {
	slog.Handler
	limiter *limiter
}

func (h rateLimitHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelWarn {
		skipped, allowed := h.limiter.allow(r.Message, r.Time)
		if !allowed {
			return nil
		}
		if skipped > 0 {
			r = r.Clone()
			r.AddAttrs(slog.Int("skipped", skipped))
		}
	}
	return h.Handler.Handle(ctx, r)
}

func (h rateLimitHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return rateLimitHandler{h.Handler.WithAttrs(attrs), h.limiter}
}

func (h rateLimitHandler) WithGroup(name string) slog.Handler {
	return rateLimitHandler{h.Handler.WithGroup(name), h.limiter}
}

// limiter counts each message in fixed windows of time. Loggers derived from one another share it.
type limiter struct {
	mu      sync.Mutex
	windows map[string]window // by message; messages are constants, so this stays small
}

type window struct {
	start time.Time
	count int
}

// allow counts a message and reports whether to write it. For the first message
// of a window, it also returns how many the last window skipped.
func (l *limiter) allow(message string, now time.Time) (skipped int, allowed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.windows[message]
	if now.Sub(w.start) >= quietPeriod {
		skipped, w = max(w.count-quietBurst, 0), window{start: now}
	}
	w.count++
	l.windows[message] = w
	return skipped, w.count <= quietBurst
}
