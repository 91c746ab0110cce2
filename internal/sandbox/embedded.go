package sandbox

import (
	"cmp"
	"context"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// embeddedServer is an in-process imitation of Redis. Commands that touch data take
// its lock, so holding the lock freezes it.
type embeddedServer struct {
	mini   *miniredis.Miniredis
	frozen bool
	killed chan struct{}
}

func (r *Redis) startEmbedded(_ context.Context, addr string) (server, error) {
	mini := miniredis.NewMiniRedis()
	if r.opts.Password != "" {
		mini.RequireUserAuth(cmp.Or(r.opts.User, "default"), r.opts.Password)
	}
	start := mini.StartAddr
	if r.opts.TLS {
		start = func(addr string) error { return mini.StartAddrTLS(addr, r.tls) }
	}
	if err := start(addr); err != nil {
		return nil, err
	}
	s := &embeddedServer{mini: mini, killed: make(chan struct{})}
	go s.expire()
	return s, nil
}

// expire makes TTLs run. ClockTTL would too, but it sorts every key for each command.
func (s *embeddedServer) expire() {
	for last := time.Now(); ; {
		select {
		case <-s.killed:
			return
		case now := <-time.After(50 * time.Millisecond):
			s.mini.FastForward(now.Sub(last))
			last = now
		}
	}
}

func (s *embeddedServer) freeze() error {
	s.mini.Lock()
	s.frozen = true
	return nil
}

func (s *embeddedServer) thaw() error {
	s.frozen = false
	s.mini.Unlock()
	return nil
}

func (s *embeddedServer) kill() error {
	if s.frozen {
		s.mini.Unlock()
	}
	close(s.killed)
	s.mini.Close()
	return nil
}
