package testbed

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/load/flight"
	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/spec"
	"github.com/everwarm/everwarm/pkg/dataset"
)

// Process has the parts of one process, for the tests of a single mechanism.
type Process struct {
	*engine.Process
	Counts *Counts

	t testing.TB
}

// Process opens a process with connections of its own.
func (f *Fleet) Process() *Process {
	f.t.Helper()
	return f.ProcessOn(sandboxtest.Client(f.t, f.Redis), engine.Config{})
}

// ProcessOn opens a process on rdb. It sets cfg's Prefix, Logger and Observer.
func (f *Fleet) ProcessOn(rdb redis.UniversalClient, cfg engine.Config) *Process {
	f.t.Helper()
	p := &Process{Counts: new(Counts), t: f.t}
	cfg.Prefix, cfg.Logger, cfg.Observer = f.Prefix, f.Log.Logger(), p.Counts
	var err error
	p.Process, err = engine.Open(rdb, cfg)
	Must(f.t, err)
	f.t.Cleanup(p.Close)
	return p
}

// Open returns the parts of a dataset, whose state it has polled once.
func (p *Process) Open(source dataset.Source) *engine.Dataset {
	p.t.Helper()
	def, err := spec.Of(source)
	Must(p.t, err)
	d := p.Dataset(def)
	_, err = d.State.Poll(p.t.Context())
	Must(p.t, err)
	return d
}

// Load has a process that has the loader store a fresh value for each id.
func Load(t testing.TB, d *engine.Dataset, ids ...string) {
	t.Helper()
	requests := make([]flight.Request, len(ids))
	for i, id := range ids {
		requests[i].ID = id
	}
	for _, result := range d.Loader.Await(t.Context(), queue.Urgent, requests) {
		Must(t, result.Err)
	}
}
