package testbed

import (
	"log"
	"os"
	"testing"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// Servers are the servers that a package's tests share, where those mostly wait:
//
//	var servers testbed.Servers
//
//	func TestMain(m *testing.M) { servers.Main(m) }
type Servers struct{ sandboxtest.Shared }

// Main runs the tests, ten at a time, and exits.
func (s *Servers) Main(m *testing.M) {
	if err := Parallel(10); err != nil {
		log.Fatal(err)
	}
	os.Exit(s.Run(m))
}

// Fleet makes the test parallel, and returns a fleet of its own on the single Redis.
func (s *Servers) Fleet(t *testing.T) *Fleet {
	t.Parallel()
	return New(t, s.Redis(t, sandbox.Single))
}
