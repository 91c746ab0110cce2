// Package guard protects the database. Each query takes a place in Redis first,
// within limits that hold for the whole fleet. A circuit breaker stops the queries
// of one process while the database is down.
package guard

import (
	"context"
	"embed"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/dataset"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// Class is the priority of a query.
type Class uint8

// The classes, most urgent first. The classes after Urgent leave a quarter of their
// dataset's places free for it.
const (
	Nested     Class = iota // a loader waits for it, and lends it its own place
	Urgent                  // a reader or a person waits for it
	Bulk                    // the same, but it is one of many batches of one call
	Slow                    // its id has been slow; these get at most half of the places
	Background              // nobody waits for it
)

func (c Class) letter() string { return "nuwsb"[c : c+1] }

// Guard is one process's side of the limits. It is safe for concurrent use.
type Guard struct {
	conn           *redisconn.Conn
	limits         dataset.Guard
	key            string
	admit, running *redisconn.Script
	offline        offlineLimit

	mu      sync.Mutex
	vacated chan struct{} // closed when this process next gives up a place; nil if nobody waits
}

// New returns a guard with checked limits.
func New(conn *redisconn.Conn, limits dataset.Guard) *Guard {
	return &Guard{
		conn: conn, limits: limits, key: conn.Key("guard"), offline: newOfflineLimit(),
		admit: conn.Script(luaFiles, "admit"), running: conn.Script(luaFiles, "running"),
	}
}

// LimitsRate reports whether a place uses up a share of the rate, even if it runs no query.
func (g *Guard) LimitsRate() bool { return g.limits.MaxRate > 0 }

// AwaitRunning returns when the places that a dataset's queries hold now have all been given up.
func (g *Guard) AwaitRunning(ctx context.Context, name string) error {
	var waiting []string
	for {
		running, err := g.conn.Eval(ctx, g.running.Once([]string{g.key}, name))
		if waiting != nil {
			running = slices.DeleteFunc(running, func(place string) bool { return !slices.Contains(waiting, place) })
		}
		waiting = running
		if err != nil || len(waiting) == 0 {
			return err
		}
		background.Sleep(ctx, 10*time.Millisecond)
	}
}

func (g *Guard) nextVacated() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.vacated == nil {
		g.vacated = make(chan struct{})
	}
	return g.vacated
}

func (g *Guard) signalVacated() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.vacated != nil {
		close(g.vacated)
		g.vacated = nil
	}
}
