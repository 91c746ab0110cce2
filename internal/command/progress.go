package command

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/everwarm/everwarm/internal/background"
)

const (
	// redrawPeriod is also how long work must take to get a bar.
	redrawPeriod = 250 * time.Millisecond
	barWidth     = 24
	eraseLine    = "\r\x1b[K"
)

// progress counts finished ids, and draws a bar if it writes to a terminal. It is safe for concurrent use.
type progress struct {
	w     io.Writer
	total int // zero if unknown
	stop  func()

	mu    sync.Mutex
	done  int
	drawn bool
}

func startProgress(w io.Writer, total int) *progress {
	p := &progress{w: w, total: total, stop: func() {}}
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return p
	}
	began := time.Now()
	stopDrawing := background.KeepAlive(context.Background(), redrawPeriod, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		line := []rune(progressLine(p.done, p.total, time.Since(began)))
		// A line that wraps could not be erased.
		if width, _, _ := term.GetSize(int(file.Fd())); width > 0 {
			line = line[:min(len(line), width-1)]
		}
		fmt.Fprint(w, eraseLine, string(line))
		p.drawn = true
	})
	p.stop = func() {
		stopDrawing()
		p.interrupt(func() {})
	}
	return p
}

func progressLine(done, total int, took time.Duration) string {
	rate := float64(done) / took.Seconds()
	if total == 0 && done == 0 {
		return fmt.Sprintf("working  %v", took.Round(time.Second))
	}
	if done > total {
		return fmt.Sprintf("%d ids  %.0f/s  %v", done, rate, took.Round(time.Second))
	}
	full := barWidth * done / total
	line := fmt.Sprintf("%s%s %3d%%  %d/%d", strings.Repeat("█", full), strings.Repeat("░", barWidth-full), 100*done/total, done, total)
	if done == 0 {
		return line
	}
	return fmt.Sprintf("%s  %.0f/s  %v left", line, rate, time.Duration(float64(total-done)/rate+0.5)*time.Second)
}

func (p *progress) add(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += n
}

func (p *progress) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.done
}

// interrupt takes the bar away, so that write can use its line.
func (p *progress) interrupt(write func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprint(p.w, eraseLine)
		p.drawn = false
	}
	write()
}
