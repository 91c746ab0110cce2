// Package lab puts everwarm and cache-aside under the same load, and measures both.
package lab

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/everwarm/everwarm/cmd/reader-demo/internal/aside"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/database"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/refresher"
	"github.com/everwarm/everwarm/cmd/reader-demo/internal/shop"
	"github.com/everwarm/everwarm/internal/hotset"
	"github.com/everwarm/everwarm/internal/sandbox"
)

// Why Start refuses a scenario.
var (
	ErrUnknown  = errors.New("there is no such scenario")
	ErrBusy     = errors.New("was already running")
	ErrDisabled = errors.New("this scenario runs only on the demo's own servers")
)

const (
	popularProducts = 100
	scenarioTimeout = 30 * time.Second
)

// Config is what a lab works on.
type Config struct {
	Shop *shop.Shop
	// ShopWithoutLocal is a shop with no local cache. Only a Cluster has one.
	ShopWithoutLocal            *shop.Shop
	Aside                       *aside.Shop
	ShopCommands, AsideCommands *Commands
	Refresher                   *refresher.Process
	Database                    *database.Database
	// Prefix is what the shop's Redis keys start with.
	Prefix string
	// HotSet has the keys of shop.ScenarioDataset that are hot.
	HotSet *hotset.Set
	// Redis may be flushed and frozen. It is nil if any server is the user's.
	Redis *sandbox.Redis
	// Rate is the everyday traffic, in reads a second on each side.
	Rate int
	Log  *slog.Logger
}

// Lab runs the everyday traffic, and one scenario at a time. It is safe for concurrent use.
type Lab struct {
	Config

	sinceSample pair[readRecorder] // every read since the last sample
	starts      chan *Scenario
	hotKeyRuns  int64

	mu        sync.Mutex
	scenarios []Scenario
	samples   []Sample
	running   string
}

// New returns a lab that is idle until Run.
func New(cfg Config) *Lab {
	l := &Lab{Config: cfg, starts: make(chan *Scenario, 1)}
	l.scenarios = l.newScenarios()
	return l
}

// Run works until ctx ends.
func (l *Lab) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { l.generateLoad(ctx, ctx.Done(), l.Rate, l.everydayRead, nil) })
	running.Go(func() { l.every(ctx, samplePeriod, l.sampler()) })
	running.Go(func() { l.every(ctx, 200*time.Millisecond, l.Database.AddPoints) })
	running.Go(func() { l.every(ctx, 2*time.Second, l.Database.AddPost) })
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-l.starts:
			l.runScenario(ctx, s)
		}
	}
}

// everydayPages returns a read of each page that everydayRead chooses from.
func (l *Lab) everydayPages() []read {
	pages := []read{l.readLeaderboard(), l.readFeed()}
	for i := range int64(popularProducts) {
		pages = append(pages, readSKU(l.Shop.SKUs, l.Aside.SKUs, 1+i))
	}
	return pages
}

func (l *Lab) everydayRead() read {
	switch rand.IntN(10) {
	case 0:
		return l.readLeaderboard()
	case 1:
		return l.readFeed()
	}
	return readSKU(l.Shop.SKUs, l.Aside.SKUs, 1+rand.Int64N(popularProducts))
}

// Start begins a scenario. Its result appears in State.
func (l *Lab) Start(id string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.indexOf(id)
	switch {
	case i < 0:
		return ErrUnknown
	case l.scenarios[i].Disabled:
		return ErrDisabled
	case l.running != "":
		return fmt.Errorf("“%s” %w", l.scenarios[l.indexOf(l.running)].Title, ErrBusy)
	}
	l.running, l.scenarios[i].Result = id, nil
	l.starts <- &l.scenarios[i]
	return nil
}

func (l *Lab) indexOf(id string) int {
	return slices.IndexFunc(l.scenarios, func(s Scenario) bool { return s.ID == id })
}

func (l *Lab) runScenario(ctx context.Context, s *Scenario) {
	ctx, cancel := context.WithTimeout(ctx, scenarioTimeout)
	defer cancel()
	result, err := s.run(ctx)
	if err != nil {
		result = Result{Summary: "It could not be measured: " + err.Error(), Failed: true}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running, s.Result = "", &result
}

// State is what the page shows.
type State struct {
	Running   string     `json:"running"` // a scenario's id, or empty
	Scenarios []Scenario `json:"scenarios"`
	Samples   []Sample   `json:"samples"` // the last minute's, oldest first
}

// State returns a snapshot.
func (l *Lab) State() State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return State{Running: l.running, Scenarios: slices.Clone(l.scenarios), Samples: append([]Sample{}, l.samples...)}
}
