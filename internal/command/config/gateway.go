package config

import (
	"errors"
	"strings"
)

const (
	defaultGatewayListen = "127.0.0.1:8480"
	minToken             = 32
)

// Gateway holds the settings of the HTTP gateway.
type Gateway struct {
	Listen string
	// Token is a secret. It is empty if the file has none.
	Token string
}

// gatewaySettings holds the settings as they are written. Each is nil if it is left out.
type gatewaySettings struct{ listen, token *node }

func (n node) gateway() (*gatewaySettings, error) {
	s := new(gatewaySettings)
	keep := func(n node) (*node, error) {
		_, err := n.scalar()
		return &n, err
	}
	return s, n.decodeSettings(decoders{"listen": into(&s.listen, keep), "token": into(&s.token, keep)})
}

// Gateway expands and checks the gateway's settings. Load does not, so that
// other commands can share the file without knowing the token.
func (f *File) Gateway() (g Gateway, err error) {
	g.Listen = defaultGatewayListen
	if f.gateway == nil {
		return g, nil
	}
	if n := f.gateway.listen; n != nil {
		if g.Listen, err = n.address(); errors.Is(err, errUnset) {
			return g, err
		} else if g.Listen == "" {
			return g, n.errorf("write a host and a port, such as %s", defaultGatewayListen)
		}
	}
	if n := f.gateway.token; n != nil {
		g.Token, err = n.token()
	}
	return g, err
}

// token returns no error that quotes any of the text.
func (n node) token() (string, error) {
	token, err := n.expandEnv()
	switch {
	case errors.Is(err, errUnset):
		return "", err
	case err != nil:
		return "", n.errorf("write the token's variable as ${GATEWAY_TOKEN}")
	case len(token) < minToken:
		return "", n.errorf("has fewer than %d characters; make one with `openssl rand -hex 32`", minToken)
	case strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", n.errorf("has a line break or another character that is not printable ASCII")
	}
	return token, nil
}
