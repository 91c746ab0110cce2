package maintenance

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/room"
	"github.com/everwarm/everwarm/pkg/dataset"
)

const (
	// EvictFrom is the share of maxmemory at which eviction starts, and evictTo where it stops.
	EvictFrom = room.EvictFrom
	evictTo   = 0.8
	// minShare is how much of the memory in use our entries must take. Below
	// that, evicting them would empty the cache and hardly help.
	minShare = 0.25

	// memoryPeriod is how often memory is looked at: often only while it is over half full.
	memoryPeriod     = 100 * time.Millisecond
	slowMemoryPeriod = time.Second
	// After finding that eviction cannot help, the wait doubles from minPause to maxPause.
	minPause = 2 * time.Second
	maxPause = 30 * time.Second
)

// Memory is how full one master is.
type Memory struct {
	Used, Max int64 // Max is zero if there is no limit
}

// ReadMemory takes a master's memory from its INFO.
func ReadMemory(info redisconn.Info) Memory {
	return Memory{info.Number("used_memory") - info.Number("mem_not_counted_for_evict"), info.Number("maxmemory")}
}

// Share returns the share of the limit that is used, or zero if there is no limit.
func (m Memory) Share() float64 {
	if m.Max == 0 {
		return 0
	}
	return float64(m.Used) / float64(m.Max)
}

// Evictor makes room in a Redis that is nearly full. Our keys never expire, so
// under noeviction or a volatile policy Redis cannot do that itself, and would
// come to refuse every write, the user's own too.
type Evictor struct {
	Process  *engine.Process
	Datasets []*engine.Dataset // those that this process serves

	masters              map[string]*masterProgress // by address
	listed               []redisconn.Master
	listedAt, reportedAt time.Time
}

type masterProgress struct {
	cursor      uint64 // where the next sample starts
	futileAt    time.Time
	pause       time.Duration
	evictedKeys int64 // by Redis itself; negative until it is known
	countedAt   time.Time
}

// Run returns when ctx ends.
func (e *Evictor) Run(ctx context.Context) {
	e.masters = map[string]*masterProgress{}
	for wait := time.Duration(0); background.Sleep(ctx, wait); {
		// Listing a cluster's masters asks for its whole table.
		if time.Since(e.listedAt) > 3*time.Second {
			e.listed, _ = e.Process.Conn.Masters(ctx)
			e.listedAt = time.Now()
		}
		fullest := 0.0
		for _, master := range e.listed {
			fullest = max(fullest, e.check(ctx, master))
		}
		if wait = slowMemoryPeriod; fullest > 0.5 {
			wait = memoryPeriod
		}
		if time.Since(e.reportedAt) >= slowMemoryPeriod {
			e.reportedAt = time.Now()
			for _, d := range e.Datasets {
				d.Reporter.Observe(dataset.RedisMemory, fullest)
			}
		}
	}
}

// check makes room on a master if it needs that, and returns how full it was.
func (e *Evictor) check(ctx context.Context, master redisconn.Master) float64 {
	info, _ := master.Info(ctx, "memory") // other work reports that Redis fails
	share := ReadMemory(info).Share()
	if e.masters[master.Address] == nil {
		e.masters[master.Address] = &masterProgress{evictedKeys: -1}
	}
	progress := e.masters[master.Address]
	if share > 0 && time.Since(progress.countedAt) >= minPause {
		e.warnOfRedisEvicting(ctx, master, progress)
	}
	// Under an allkeys policy, Redis is meant to be full. It evicts any key by itself, ours included.
	if share < EvictFrom || strings.Contains(string(info), "maxmemory_policy:allkeys") {
		progress.pause = 0
		return share
	}
	if time.Since(progress.futileAt) < progress.pause {
		return share
	}
	err := e.Process.Member.Exclusively(ctx, fleet.Evict, func(ctx context.Context) error { return e.makeRoom(ctx, master, progress) })
	if err != nil && !errors.Is(err, fleet.ErrLocked) && ctx.Err() == nil {
		progress.futileAt, progress.pause = time.Now(), min(max(2*progress.pause, minPause), maxPause)
		e.Process.Log.Warn("Redis is near maxmemory, and no room could be made", "node", master.Address, "error", err)
	}
	return share
}

// warnOfRedisEvicting logs what otherwise shows only as loads that should not be needed.
func (e *Evictor) warnOfRedisEvicting(ctx context.Context, master redisconn.Master, progress *masterProgress) {
	if info, err := master.Info(ctx, "stats"); err == nil {
		evicted := info.Number("evicted_keys")
		if progress.evictedKeys >= 0 && evicted > progress.evictedKeys {
			e.Process.Log.Warn("Redis is at maxmemory and is evicting keys; give it more memory, and the policy noeviction", "evicted", evicted-progress.evictedKeys)
		}
		progress.evictedKeys, progress.countedAt = evicted, time.Now()
	}
}

// makeRoom evicts from one sample of a master's keys after another, until it is down to evictTo.
// It evicts no value that can still be served if dead entries and markers take it below EvictFrom.
func (e *Evictor) makeRoom(ctx context.Context, master redisconn.Master, progress *masterProgress) error {
	run, err := newEviction(ctx, e.Process, e.Datasets)
	if err != nil {
		return err
	}
	defer run.report(ctx, master)
	for fruitless, target := 0, EvictFrom; fruitless < 3; {
		info, err := master.Info(ctx, "memory")
		memory := ReadMemory(info)
		if err != nil || memory.Share() < target {
			return err
		}
		enough := minShare * float64(memory.Used)
		sample, err := run.sample(ctx, master, &progress.cursor, enough)
		if err != nil {
			return err
		}
		removed, err := run.evictWorthless(ctx, sample)
		if err == nil && removed <= len(sample.candidates)/20 && sample.ourBytes >= enough {
			var live int
			live, err = run.evictLeastRead(ctx, master, sample, float64(memory.Used)-evictTo*float64(memory.Max))
			removed, target = removed+live, evictTo
		}
		if err != nil {
			return err
		}
		// One sample may be unusual, so it takes several in a row to give up.
		if fruitless++; removed > 0 {
			fruitless = 0
		}
	}
	if len(run.removed) > 0 {
		return nil
	}
	return errors.New("most of the memory holds other data, or keys that are hot or pinned")
}
