package consistency

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/everwarm/everwarm/internal/sandbox"
)

// The drills are `make drills`. Each runs two refreshers and four readers with
// a local cache, on the watched dataset alone, with no writer.
const (
	drillKeys    = 10_000
	drillReaders = 4
	drillRate    = 10_000 // so that each reader reads each key once a second
	drillTTL     = 10 * time.Second
)

// startDrill returns once every reader has the first drillKeys cached, and is reading them.
func startDrill(b *testing.B, rows uint32, ttl time.Duration, loaders int) *fleet {
	members := []member{{Name: "refresher-1", Refresher: true}, {Name: "refresher-2", Refresher: true}}
	for i := range drillReaders {
		members = append(members, member{Name: fmt.Sprint("reader-", i+1), Local: true, Loader: i < loaders})
	}
	f := startFleet(b, sandbox.Single, workload{Table: table{Watched: rows}, TTL: ttl, Seed: *seedFlag, Rate: drillRate}, members)
	_, err := f.db.Exec(b.Context(), "create extension pg_stat_statements")
	must(err)
	f.settle(drillKeys)
	f.tellAll(order{Verb: walk, Keys: drillKeys})
	time.Sleep(2 * time.Second)
	return f
}

// loadStatistics returns how often Postgres has run the loader's query, and how many rows that returned.
func (f *fleet) loadStatistics() (queries, rows float64) {
	must(f.db.QueryRow(f.t.Context(), `select coalesce(sum(calls), 0), coalesce(sum(rows), 0) from pg_stat_statements
		where query like '%from watched where id = key.id%'`).Scan(&queries, &rows))
	return queries, rows
}

// outcomes counts the reads of the first drillKeys that began in a span, by kind.
func (h history) outcomes(during span) (byKind map[kind]float64, all float64) {
	byKind = map[kind]float64{}
	for _, p := range h.processes {
		for _, read := range p.reads() {
			if read.key < drillKeys && during.overlaps(span{read.start, read.start}) {
				byKind[read.kind]++
				all++
			}
		}
	}
	return byKind, all
}

func printServed(b *testing.B, h history, during span) {
	byKind, all := h.outcomes(during)
	atLeast(b, "reads of cached keys", all, drillKeys*drillReaders)
	atLeast(b, "of those, served, in %", 100*byKind[found]/all, 100)
}

// Readers also ask for keys that they have never cached, which they must load alone.
func BenchmarkDrillRedisKilled(b *testing.B) {
	const loneRate = 5 // promise 8
	f := startDrill(b, 3*drillKeys, drillTTL, drillReaders)
	var measured span
	var queries float64
	outage := f.inject(func() fault {
		return f.withoutRedis(func() {
			f.tellAll(order{Verb: walk, First: drillKeys, Keys: 2 * drillKeys})
			time.Sleep(time.Second) // for the loads that Redis had admitted
			measured.start = now()
			before, _ := f.loadStatistics()
			time.Sleep(29 * time.Second)
			after, _ := f.loadStatistics()
			measured.end, queries = now(), after-before
		})
	})
	f.settle(drillKeys)
	h := f.stop()

	fmt.Println("\nRedis killed for 30 s")
	printServed(b, h, outage.span)
	seconds := (measured.end - measured.start).Seconds()
	atLeast(b, "queries, by pg_stat_statements", queries, 1)
	// A query at each end of the span makes one more than the rate allows.
	atMost(b, "queries a second for each reader", (queries/drillReaders-1)/seconds, loneRate)
	var most int
	for _, p := range h.processes {
		most = max(most, mostAtOnce(p.events, measured))
	}
	atMost(b, "most queries at once in one process", float64(most), 1)
}

func mostAtOnce(events []event, during span) (most int) {
	var running []span
	for _, e := range events { // in the order of their ends
		if e.kind == loaded && e.overlaps(during) && !slices.Contains(running, e.span) {
			running = append(slices.DeleteFunc(running, func(s span) bool { return s.end <= e.start }), e.span)
			most = max(most, len(running))
		}
	}
	return most
}

func BenchmarkDrillFlush(b *testing.B) {
	f := startDrill(b, drillKeys, time.Hour, drillReaders/2)
	queriesBefore, loadsBefore := f.loadStatistics()
	flushed := f.inject(f.flushRedis)
	for loads := loadsBefore; loads-loadsBefore < drillKeys && now() < flushed.end+time.Minute; _, loads = f.loadStatistics() {
		time.Sleep(time.Second)
	}
	time.Sleep(2 * leaseLife) // for any load that comes twice
	queries, loads := f.loadStatistics()
	byKind, all := f.stop().outcomes(span{flushed.start, now()})

	fmt.Println("\nFLUSHALL with 10,000 keys")
	atLeast(b, "reads", all, drillKeys*drillReaders)
	atMost(b, `wrong "not found" answers`, byKind[notFound], 0)
	atMost(b, "failed reads", all-byKind[found]-byKind[notFound], 0)
	atLeast(b, "loads, by pg_stat_statements", loads-loadsBefore, drillKeys)
	atMost(b, "loads per key", (loads-loadsBefore)/drillKeys, 1.1)
	atMost(b, "queries per key", (queries-queriesBefore)/drillKeys, 0.25) // A cache that does not batch has 1.
}

func BenchmarkDrillPostgresStopped(b *testing.B) {
	const limit = 10 * time.Second
	f := startDrill(b, drillKeys, drillTTL, drillReaders/2)
	outage := f.inject(func() fault { return f.withoutPostgres(func() { time.Sleep(time.Minute) }) })
	time.Sleep(2 * limit)
	stopped := now()
	h := f.stop()

	// Every value expired in the outage, so one that is not stale has been loaded since.
	var allFresh instant
	for _, p := range h.processes {
		if !p.Local {
			continue
		}
		fresh := slices.Repeat([]instant{stopped}, drillKeys)
		for _, read := range p.reads() {
			if read.kind == found && !read.stale && read.start > outage.end {
				fresh[read.key] = min(fresh[read.key], read.end)
			}
		}
		allFresh = max(allFresh, slices.Max(fresh))
	}
	fmt.Println("\nPostgres stopped for 60 s")
	printServed(b, h, outage.span)
	atMost(b, "seconds until every reader has every key fresh", (allFresh - outage.end).Seconds(), limit.Seconds())
}
