package sandbox

import (
	"cmp"
	"context"

	"github.com/alicebob/miniredis/v2"
)

// embeddedServer is an in-process imitation of Redis. Commands that touch data take
// its lock, so holding the lock freezes it.
type embeddedServer struct {
	mini   *miniredis.Miniredis
	frozen bool
}

func (r *Redis) startEmbedded(_ context.Context, addr string) (server, error) {
	mini := miniredis.NewMiniRedis()
	mini.ClockTTL(true)
	if r.opts.Password != "" {
		mini.RequireUserAuth(cmp.Or(r.opts.User, "default"), r.opts.Password)
	}
	if r.opts.TLS {
		return &embeddedServer{mini: mini}, mini.StartAddrTLS(addr, r.tls)
	}
	return &embeddedServer{mini: mini}, mini.StartAddr(addr)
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
	s.mini.Close()
	return nil
}
