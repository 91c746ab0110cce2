// Command bench measures everwarm, beside its peers, on private servers. It
// prints Markdown tables. Run it with make bench; -list names the rows.
//
// Each trial is a new process with a new Redis. A ratio is the median of the
// rounds' ratios, so that a slow moment of the machine slows both of its sides.
//
// To profile one contestant:
//
//	make bench ROW=replay ARGS='-only everwarm -rounds 1 -profile cpu.prof'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/zeromicro/go-zero/core/logx"
)

func main() {
	logx.Disable() // go-zero prints statistics from any program that links it
	var r runner
	names := flag.String("row", string(speed), "rows or groups to run, separated by commas")
	only := flag.String("only", "", "contestants to run, separated by commas (default all)")
	list := flag.Bool("list", false, "list the rows and their contestants")
	child := flag.Bool("trial", false, "for the harness itself: run one trial")
	flag.IntVar(&r.rounds, "rounds", 0, "trials of each contestant (default 5, or fewer in a slow row with no peer)")
	flag.DurationVar(&r.Duration, "duration", 500*time.Millisecond, "length of one measurement of a rate; those of Postgres's work take at least 6s")
	flag.Float64Var(&r.Scale, "scale", 1, "multiply the ids and rows of the bulk rows, and the references of a replay, by this")
	flag.StringVar(&r.Profile, "profile", "", "write a CPU profile of everwarm's last trial, or of the one contestant that -only names, to this `file`")
	flag.StringVar(&r.Trace, "trace", "", "replay this `file`, which may end in .gz; the first number of each line is an id (default a generated trace)")
	flag.Parse()

	switch {
	case flag.NArg() > 0:
		check(fmt.Errorf("unexpected argument %q: choose rows with -row", flag.Arg(0)))
	case r.rounds < 0 || r.Duration <= 0 || r.Scale <= 0:
		check(errors.New("-rounds, -duration and -scale must be positive"))
	case *child:
		runTrial()
	case *list:
		listRows(os.Stdout)
	default:
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		check(r.run(ctx, must(selectRows(commaList(*names), commaList(*only)))))
	}
}

func commaList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

// check ends the process on an error. Its servers and child processes then stop by themselves.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
