package engine_test

import (
	"testing"

	"github.com/everwarm/everwarm/internal/testbed"
)

var servers testbed.Servers

var must = testbed.Must

func TestMain(m *testing.M) { servers.Main(m) }
