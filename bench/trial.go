package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
)

// A trial is one measurement of one contestant, on a Redis of its own.
type trial struct {
	order
	ctx      context.Context
	cue      <-chan struct{}
	server   *sandbox.Redis // nil in a part
	figures  []figure
	cleanups []func()
}

// A figure's name includes its unit.
type figure struct {
	Name  string
	Value float64
}

func runTrial() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	t := &trial{ctx: ctx, cue: cues()}
	check(json.Unmarshal([]byte(os.Getenv(orderVariable)), &t.order))
	must(selectRows([]string{t.Row}, []string{t.Contestant}))[0].contestants[0].run(t)
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	send(t.figures)
}

// scaled applies -scale to the size of a bulk row.
func (t *trial) scaled(n int) int { return max(int(float64(n)*t.Scale), 100) }

func (t *trial) report(name string, value float64) {
	t.figures = append(t.figures, figure{name, value})
}

func (t *trial) cleanup(do func()) { t.cleanups = append(t.cleanups, do) }

func (t *trial) closeLater(c io.Closer) { t.cleanup(func() { check(c.Close()) }) }

// startRedis is for a trial that needs something other than one plain server.
func (t *trial) startRedis(opts sandbox.RedisOptions) {
	t.server = must(sandbox.StartRedis(t.ctx, opts))
	t.RedisURL = t.server.URL()
	t.closeLater(t.server)
}

// redisOptions returns go-redis's defaults for the trial's one server.
func (t *trial) redisOptions() *redis.Options {
	if t.RedisURL == "" {
		t.startRedis(sandbox.RedisOptions{})
	}
	return must(redis.ParseURL(t.RedisURL))
}

// redis returns a new client with default options, of any topology.
func (t *trial) redis() (rdb redis.UniversalClient) {
	if t.server != nil && t.RedisURL == t.server.URL() { // no proxy is in between
		rdb = t.server.Client()
	} else {
		rdb = redis.NewClient(t.redisOptions())
	}
	t.closeLater(rdb)
	return rdb
}

// timed runs the part of a trial that counts, and that -profile covers.
func (t *trial) timed(work func()) time.Duration {
	runtime.GC()
	if t.Profile != "" {
		file := must(os.Create(t.Profile))
		defer file.Close()
		check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	start := time.Now()
	work()
	return time.Since(start)
}
