package command

import (
	"context"
	"io"
	"log/slog"
	"os"

	"github.com/everwarm/everwarm/pkg/dataset"
)

// Run runs one command, whose args leave out the program's name, and returns
// its exit code. Ending ctx is like a signal. Unlike Main, it changes nothing
// global, so several may run at once.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer, datasets ...dataset.Source) int {
	return RunReloading(ctx, nil, args, stdin, stdout, stderr, datasets...)
}

// RunReloading is Run for a command that takes each of hangups as a SIGHUP.
func RunReloading(
	ctx context.Context, hangups <-chan os.Signal, args []string, stdin io.Reader, stdout, stderr io.Writer, datasets ...dataset.Source,
) int {
	a := &app{invocation: invocation{
		stdin: stdin, stdout: stdout, stderr: stderr, sources: datasets,
		shareLog: func(*slog.Logger) {}, limitMemory: func(int64) {}, hangups: func() <-chan os.Signal { return hangups },
	}}
	return a.execute(ctx, args)
}
