package guard

import (
	"context"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// MaxEager returns how much of one connection's time the fleet's eager reloads may take.
func (g *Guard) MaxEager() float64 { return g.limits.MaxEager }

// EagerRoom returns how much time a dataset's eager reloads may take now. It is zero until they
// have a twentieth of their burst again, so that a spent budget buys a few batches and not many single ids.
func (g *Guard) EagerRoom(ctx context.Context, name string) (time.Duration, error) {
	room, burst, err := g.spendEager(ctx, name, 0)
	if room < burst/20 {
		room = 0
	}
	return room, err
}

// SpendEager records the time that an eager reload has taken, and returns how much is left.
func (g *Guard) SpendEager(ctx context.Context, name string, took time.Duration) (time.Duration, error) {
	room, _, err := g.spendEager(ctx, name, took)
	return room, err
}

func (g *Guard) spendEager(ctx context.Context, name string, took time.Duration) (room, burst time.Duration, err error) {
	step := g.conn.Script(luaFiles, "eager").Once([]string{g.conn.Key("eager")}, name, took.Microseconds(), g.limits.MaxEager)
	reply, err := g.conn.Eval(ctx, step)
	if err != nil {
		return 0, 0, err
	}
	micros := func(text string) time.Duration { return time.Duration(redisconn.ParseInt(text)) * time.Microsecond }
	return micros(reply[0]), micros(reply[1]), nil
}
