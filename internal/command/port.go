package command

import (
	"errors"
	"log/slog"
	"net"
	"net/http"

	"github.com/everwarm/everwarm/internal/command/bounded"
)

// port is the address on which a server listens. A reload may change it.
type port struct {
	server *bounded.Server
	log    *slog.Logger
	hint   string // for an address that cannot be had

	address  string
	listener net.Listener
}

// moveTo listens on an address, or on none if it is empty, and then leaves the
// old one. Open connections stay.
func (p *port) moveTo(address string) (err error) {
	if address == p.address {
		return nil
	}
	var listener net.Listener
	if address != "" {
		if listener, err = net.Listen("tcp", address); err != nil {
			return exitError{err, exitFailed, p.hint}
		}
		go func() {
			if err := p.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
				p.log.Error("HTTP is no longer served", "error", err)
			}
		}()
		p.log.Info("listening", "address", listener.Addr().String())
	}
	if p.listener != nil {
		_ = p.listener.Close()
	}
	p.address, p.listener = address, listener
	return nil
}
