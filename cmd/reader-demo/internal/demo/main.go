// Package demo puts the demo together: its flags, its servers and their teardown.
package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/refresher"
)

const maxRate = 100_000

type options struct {
	port, rate      int
	cluster         bool
	redis, postgres string // the URLs of the user's servers, or empty
}

// Main runs the demo until it is interrupted, and returns the exit code.
func Main() int {
	refresher.RunIfChild()

	var opts options
	flags := flag.NewFlagSet("reader-demo", flag.ExitOnError)
	flags.IntVar(&opts.port, "port", 8080, "the loopback `port` to listen on; 0 picks a free one")
	flags.IntVar(&opts.rate, "rate", 400, "the everyday traffic on each cache, in `reads` a second; 0 turns it off")
	flags.BoolVar(&opts.cluster, "cluster", false, "start a Redis Cluster of three masters instead of one Redis")
	flags.StringVar(&opts.redis, "redis", "", "use the Redis at this `URL`, under a key prefix of the demo's own")
	flags.StringVar(&opts.postgres, "postgres", "", "use the Postgres at this `URL`, in a new schema everwarm_demo")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var err error
	switch {
	case flags.NArg() > 0:
		err = errors.New("it takes only flags; see --help")
	case opts.rate < 0 || opts.rate > maxRate:
		err = fmt.Errorf("--rate must be from 0 to %d", maxRate)
	case opts.cluster && opts.redis != "":
		err = errors.New("--cluster starts the demo's own Redis; for yours, give --redis a redis+cluster:// URL")
	default:
		err = run(ctx, opts)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "reader-demo:", err)
		return 1
	}
	return 0
}
