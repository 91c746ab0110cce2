package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/command/access"
	"github.com/everwarm/everwarm/internal/maintenance"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/store"
	"github.com/everwarm/everwarm/pkg/envelope"
)

const (
	// foreignPages bounds the search for other programs' keys under a dataset's name.
	foreignPages = 200
	// recentEviction is how long check warns of an eviction.
	recentEviction = time.Hour
	// fullShare is the share of maxmemory from which writes are about to be refused.
	fullShare = 0.98
)

func (a *app) checkRedis(ctx context.Context) []finding {
	findings, reached := a.checkServers(ctx, "redis", a.cache)
	if a.queue != nil {
		queue, _ := a.checkServers(ctx, "queue", a.queue)
		findings = append(findings, queue...)
	}
	for i := 0; reached && i < len(a.datasets); i++ {
		def := a.datasets[i]
		if err := a.findForeign(ctx, def); err != nil {
			findings = append(findings, verdict(def.Name+" keys", err, ""))
		}
		if ago, ok := a.process.Named(def.Name).State.LastEviction(ctx); ok && ago < recentEviction {
			findings = append(findings, finding{severityWarning, def.Name + " memory",
				fmt.Sprintf("keys were evicted %v ago, because Redis was near maxmemory; raise that, or lower retain", inSeconds(ago))})
		}
	}
	return findings
}

func (a *app) checkServers(ctx context.Context, role string, rdb redis.UniversalClient) (findings []finding, reached bool) {
	conn, err := redisconn.New(rdb, a.file.Prefix, a.log)
	var masters []redisconn.Master
	if err == nil {
		defer conn.Tasks.Close()
		if err = access.Check(ctx, conn, a.namesOn(rdb)); err == nil {
			masters, err = conn.Masters(ctx)
		}
	}
	for i := 0; err == nil && i < len(masters); i++ {
		var info redisconn.Info
		if info, err = masters[i].Info(ctx); err == nil {
			subject := strings.TrimSpace(role + " " + masters[i].Address)
			status, detail := assessServer(info, a.holdsJobs(rdb))
			findings = append(findings, finding{status, subject, detail})
			if status, detail := assessMemory(maintenance.ReadMemory(info)); status != severityOK {
				findings = append(findings, finding{status, subject + " memory", detail})
			}
		}
	}
	if err != nil {
		return []finding{verdict(role, err, "")}, false
	}
	return findings, true
}

func (a *app) holdsJobs(rdb redis.UniversalClient) bool { return rdb == cmp.Or(a.queue, a.cache) }

// namesOn returns the keys and channels that are needed on the cache's Redis, or on the queue's.
func (a *app) namesOn(rdb redis.UniversalClient) (names access.Names) {
	if rdb == a.cache {
		names.AddCache(a.file.Prefix, a.names())
		names.Filters = slices.ContainsFunc(a.datasets, func(d definition) bool { return d.Bloom != nil })
		names.Boards = slices.ContainsFunc(a.datasets, definition.isRanking)
	}
	if a.holdsJobs(rdb) {
		names.AddQueues(a.file.Prefix)
	}
	return names
}

func assessServer(info redisconn.Info, holdsJobs bool) (severity, string) {
	version, policy := info.Text("redis_version"), info.Text("maxmemory_policy")
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || policy == "" {
		return severityWarning, "INFO does not give the version and maxmemory-policy; make sure that they are 6.2 or later, and noeviction"
	}
	about := fmt.Sprintf("Redis %s, maxmemory-policy %s", version, policy)
	if valkey := info.Text("valkey_version"); valkey != "" {
		about = fmt.Sprintf("Valkey %s, maxmemory-policy %s", valkey, policy)
	}
	evictsAll := strings.HasPrefix(policy, "allkeys-")
	switch {
	case cmp.Or(major-6, minor-2) < 0:
		return severityError, about + ": 6.2 or later is needed"
	case policy == "noeviction":
		return severityOK, about
	case info.Number("maxmemory") == 0:
		return severityWarning, about + ": harmless only while no maxmemory is set; use noeviction"
	case evictsAll && holdsJobs:
		return severityError, about + ": eviction corrupts the job queue; use noeviction, or set queue to a Redis that does"
	case evictsAll:
		return severityWarning, about + ": when it is full, it evicts leases and filters, which costs queries; use noeviction"
	}
	return severityWarning, about + ": when it is full, it evicts leases and then refuses writes; use noeviction"
}

func assessMemory(memory maintenance.Memory) (severity, string) {
	about := fmt.Sprintf("%.0f%% of maxmemory is used", 100*memory.Share())
	switch {
	case memory.Share() >= fullShare:
		return severityError, about + ", so new values cannot be stored; raise maxmemory, or start a refresher, which makes room if the cache is the cause"
	case memory.Share() >= maintenance.EvictFrom:
		return severityWarning, about + "; refreshers evict the least read keys if the cache is the cause"
	}
	return severityOK, about
}

// findForeign fails if one of the first keys under a dataset's name is somebody else's.
func (a *app) findForeign(ctx context.Context, def definition) error {
	entries, pages := a.process.Named(def.Name).Entries, 0
	for ids, err := range entries.Scan(ctx) {
		if err != nil {
			return err
		}
		var inquiries []store.Inquiry
		for _, id := range validIDs(def, ids) {
			inquiries = append(inquiries, store.Inquiry{ID: id})
		}
		leases, err := entries.Inquire(ctx, 0, inquiries)
		for _, lease := range leases {
			if errors.Is(lease.Err, envelope.ErrForeign) {
				return lease.Err
			}
		}
		if pages++; err != nil || pages == foreignPages {
			return err
		}
	}
	return nil
}
