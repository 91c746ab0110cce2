package consistency

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/postgres"
	"github.com/everwarm/everwarm/pkg/ranking"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// memberVariable makes the test binary a member of a fleet. It takes its setup
// and then its orders from stdin, answers on stdout, and ends when stdin does.
const memberVariable = "EVERWARM_CONSISTENCY_MEMBER"

func TestMain(m *testing.M) {
	if os.Getenv(memberVariable) != "" {
		runMember()
		return
	}
	m.Run()
}

// member is a place in the fleet.
type member struct {
	Name      string
	Refresher bool
	Loader    bool // a reader that can load
	Local     bool // a reader with a local cache
	Proxied   bool // its connections to Redis can be cut
	Mortal    bool // it may be killed
}

// workload is what all members share.
type workload struct {
	Table     table
	TTL       time.Duration
	Seed      uint64
	Rate      int       // reads a second in each reader
	SlowLoads float64   // the share of loads that sit on their rows for a while
	Rebuilds  string    // the Bloom filter's schedule
	Sabotage  *sabotage // may be nil
	Shape     uint8     // which query is run
	Contests  []contest // the rankings of the differential test
}

type setup struct {
	member
	workload
	Life     uint64 // counts the fleet's processes
	Journal  string
	Postgres string
	Redis    redisAddress
}

type redisAddress struct {
	Addrs      []string
	MasterName string
	Cluster    bool
	Proxies    map[string]string // by the address of their node
}

func (a redisAddress) open() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: a.Addrs, MasterName: a.MasterName, IsClusterMode: a.Cluster,
		// With larger buffers, the pools' filling up would look like a leak, or hide one.
		ReadBufferSize: 4096, WriteBufferSize: 4096, PipelineReadBufferSize: 4096, PipelineWriteBufferSize: 4096,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(a.Proxies[addr], addr))
		},
	})
}

// order is one request to a member. Its answer is the versions of a Survey, or none.
type order struct {
	Verb        verb
	First, Keys uint32 // for survey and walk
}

type verb string

const (
	churn  verb = "churn"  // start reading and writing random keys
	rest   verb = "rest"   // stop writing
	walk   verb = "walk"   // start reading some keys in turn
	survey verb = "survey" // read some keys once
	flush  verb = "flush"  // write out the journal
)

// actor is a member's own process.
type actor struct {
	setup
	db      *pgxpool.Pool
	journal *journal
	hook    scriptHook
	readers map[string]*reader.Reader[uint32, row]
	boards  *ranking.Reader[uint32, uint32, row]
}

func runMember() {
	ctx, orders, answers := context.Background(), json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	a := new(actor)
	must(orders.Decode(&a.setup))
	var err error
	a.db, err = postgres.Open(ctx, a.Postgres, 16)
	must(err)
	a.journal = openJournal(a.Journal)
	a.hook.sabotage = a.Sabotage
	if a.Refresher && a.Table.size() > 0 {
		a.hook.markedWhole = a.recordWholeMark
	}
	rdb := a.Redis.open()
	rdb.AddHook(&a.hook)
	if a.Refresher {
		a.startWorker(ctx, rdb)
	} else {
		a.startReaders(rdb)
	}
	go background.Repeat(ctx, samplePeriod, a.sample)

	writing, stopWriting := context.WithCancel(ctx)
	defer stopWriting()
	var writers sync.WaitGroup
	for o := (order{}); orders.Decode(&o) == nil; {
		var versions []uint32
		switch {
		case o.Verb == flush:
			a.journal.flush()
		case a.Refresher:
		case o.Verb == churn:
			a.startChurn(ctx)
			writers.Go(func() { a.keepWriting(writing) })
			writers.Go(func() { a.keepReadingLatest(writing) })
			if a.Table.Ranked > 0 {
				writers.Go(func() { a.readLatestMembers(writing) })
			}
		case o.Verb == rest:
			stopWriting()
			writers.Wait()
		case o.Verb == walk:
			a.startWalk(ctx, o.First, o.Keys)
		case o.Verb == survey:
			versions = a.survey(ctx, o.First, o.Keys)
		}
		must(answers.Encode(versions))
	}
}

// define returns a dataset as the processes that can load it know it.
func (w workload) define(db *pgxpool.Pool, name string) dataset.Def[uint32, row] {
	if name == ranked {
		return w.defineRanking(db)
	}
	first, _ := w.Table.keys(name)
	link := "id = key.id"
	if name == untraced {
		link = "id >= key.id and id < key.id + 1"
	}
	query := fmt.Sprintf("select %d as shape, id, version from %s where %s", w.Shape, name, link)
	def := dataset.Def[uint32, row]{
		Name: name, TTL: w.TTL, NullTTL: w.TTL, WatchAll: name != announced, Hot: dataset.Hot[uint32]{IDs: []uint32{first}, Copies: 4},
		Query: query, Load: postgres.Load[uint32, row](db, query),
	}
	switch name {
	case joined:
		def.NullTTL = 100 * time.Millisecond // Reads renew a longer absence before it ends, and never get to the filter.
	case costly:
		// Only commits and reads may cause its loads, and no expiry may hide a lag.
		def.Hot, def.TTL = dataset.Hot[uint32]{}, time.Hour
	}
	if name == watched || name == joined {
		def.KeysQuery = "select id from " + name
		def.Keys, def.Bloom = postgres.Keys[uint32](db, def.KeysQuery), &dataset.Bloom{Schedule: w.Rebuilds}
	}
	return def
}

// recorded is define with a loader that is in the history, and that is sometimes slow.
func (a *actor) recorded(name string) dataset.Def[uint32, row] {
	def := a.define(a.db, name)
	if name == ranked {
		return withHook(def, a.recordBuild)
	}
	load := def.Load
	def.Load = func(ctx context.Context, keys []uint32) (rows map[uint32]row, err error) {
		a.recordLoad(ctx, keys, func() { rows, err = load(ctx, keys) })
		return rows, err
	}
	return def
}

func (a *actor) recordLoad(ctx context.Context, keys []uint32, load func()) {
	start, events := now(), make([]event, len(keys))
	for i, key := range keys {
		events[i] = event{kind: loaded, key: key, version: a.hook.leaseAge(key, start)}
	}
	load()
	switch name := a.Table.dataset(keys[0]); {
	case name == costly:
		time.Sleep(loadCost * time.Duration(len(keys)))
	case name == ranked: // Builds are few, so each leaves the feed time to take some commits.
		background.Sleep(ctx, 100*time.Millisecond)
	case rand.Float64() < a.SlowLoads:
		background.Sleep(ctx, rand.N(300*time.Millisecond))
	}
	during := span{start, now()}
	for i := range events {
		events[i].span = during
	}
	a.journal.record(events...)
}

func (a *actor) recordBuild(ctx context.Context, ids []string, query func() error) (err error) {
	boards := make([]uint32, len(ids))
	for i, id := range ids {
		boards[i] = parseKey(id)
	}
	a.recordLoad(ctx, boards, func() { err = query() })
	return err
}

func (a *actor) recordWholeMark(name string, during span) {
	first, _ := a.Table.keys(name)
	a.journal.record(event{span: during, kind: markedWhole, key: first})
}

func (a *actor) startWorker(ctx context.Context, rdb redis.UniversalClient) {
	feed, err := postgres.NewFeed(a.db, "")
	must(err)
	w, err := worker.New(rdb, worker.Config{Feed: feed})
	must(err)
	for _, name := range a.Table.datasets() {
		must(w.Add(a.recorded(name)))
	}
	for _, c := range a.Contests {
		must(w.Add(c.define(a.db)))
	}
	go func() { must(w.Run(ctx)) }()
	for w.Ready() != nil {
		time.Sleep(10 * time.Millisecond)
	}
}

func (a *actor) startReaders(rdb redis.UniversalClient) {
	client, err := reader.New(rdb, reader.Config{DisableLocal: !a.Local})
	must(err)
	a.readers = map[string]*reader.Reader[uint32, row]{}
	for _, name := range a.Table.datasets() {
		def := dataset.Def[uint32, row]{Name: name}
		if a.Loader {
			def = a.recorded(name)
		}
		if name == ranked {
			a.boards, err = ranking.For[uint32, uint32](client, def)
		} else {
			a.readers[name], err = reader.For(client, def)
		}
		must(err)
	}
}

const samplePeriod = time.Second

func (a *actor) sample() {
	runtime.GC()
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	at := now()
	a.journal.record(event{span: span{at, at}, kind: sampled, version: uint32(heap[0].Value.Uint64() >> 10), key: uint32(runtime.NumGoroutine())})
}
