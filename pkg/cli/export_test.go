package cli

import (
	"context"
	"io"
	"log/slog"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Run runs one command, whose args leave out the program's name, and returns
// its exit code. Ending ctx is like a signal. Unlike Main, it changes nothing
// global, so several may run at once.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, datasets ...dataset.Source) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, sources: datasets, shareLog: func(*slog.Logger) {}}
	return a.execute(ctx, args)
}
