package demo

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/report"
)

// warningsPerReminder is few enough to fit in a small terminal, even if each takes three rows.
const warningsPerReminder = 5

// startLog sends the log of this process to stderr through a pipe, which the refresher shares.
func (d *demo) startLog() error {
	lines, pipe, err := os.Pipe()
	if err != nil {
		return err
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		copyNews(os.Stderr, lines, d.url)
	}()
	d.closeLater(func() error {
		pipe.Close()
		<-copied
		return lines.Close()
	})
	d.logPipe = pipe
	d.Log = report.Quiet(slog.New(slog.NewTextHandler(pipe, &slog.HandlerOptions{Level: slog.LevelWarn})))
	redis.SetLogger(redisLog{d.Log})
	return nil
}

// copyNews copies a log until it ends, and leaves out each warning of a kind that it has copied before.
// A kind is a level, a message and a cause, whatever their numbers. Other lines, such as those
// of a crash, are all copied. Since one outage has many kinds, it also repeats the page's URL.
func copyNews(to io.Writer, log io.Reader, url string) {
	kindFields := regexp.MustCompile(` (level|msg|error|detail)=("(\\.|[^"\\])*"|\S*)`)
	numbers := regexp.MustCompile(`\d[\d.]*`)
	seen := map[string]bool{}
	lines := bufio.NewReader(log)
	for {
		line, err := lines.ReadString('\n')
		kind := numbers.ReplaceAllString(strings.Join(kindFields.FindAllString(line, -1), ""), "0")
		switch {
		case !strings.HasPrefix(line, "time="):
			fmt.Fprint(to, line)
		case !seen[kind]:
			seen[kind] = true
			fmt.Fprint(to, line)
			if len(seen)%warningsPerReminder == 0 {
				fmt.Fprintf(to, "\nThe demo is at %s and prints each kind of warning only once.\n\n", url)
			}
		}
		if err != nil {
			return
		}
	}
}

// redisLog takes go-redis's messages, which would otherwise go straight to stderr.
type redisLog struct{ log *slog.Logger }

func (l redisLog) Printf(ctx context.Context, format string, args ...any) {
	l.log.WarnContext(ctx, "the Redis client reports", "detail", fmt.Sprintf(format, args...))
}
