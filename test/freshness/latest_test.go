package freshness_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/dataset"
	"github.com/everwarm/everwarm/pkg/reader"
)

var rounds = flag.Int("rounds", 150, "how many commits TestLatestSeesEveryCommit makes")

// write makes a random change to one of the ids from 1 to 6, and returns its id and its new price.
func (s *shop) write(random *rand.Rand, round int) (id, price int64) {
	id, price = 1+random.Int64N(6), int64(1000+round)
	if random.IntN(4) == 0 {
		s.table.Delete(id)
		return id, gone
	}
	s.table.Set(id, price)
	return id, price
}

func TestLatestSeesEveryCommit(t *testing.T) {
	onEach(t, 3, func(t *testing.T, s *shop) {
		s.def.KeysQuery, s.def.Bloom, s.def.Hot.IDs = s.table.SQL("select id from TABLE"), new(dataset.Bloom), []int64{1}
		s.start()
		readers, random := s.readers(), rand.New(rand.NewPCG(1, 2))
		s.until("the filter", func() bool { return s.read(readers[0], -random.Int64()).Source == reader.FromFilter })
		for round := range *rounds {
			r := readers[random.IntN(len(readers))]
			s.preload(r, span(1, 6)) // so that there are local entries, copies, absent markers and rejections
			id, price := s.write(random, round)
			if got := s.latest(r, id); got.Value.Price != price {
				t.Fatalf("round %d: id %d has the price %d, and the read gave %+v", round, id, price, got)
			}
			if got := s.read(r, id); got.Value.Price != price {
				t.Fatalf("round %d: after the price %d of id %d, the next ordinary read gave %+v", round, price, id, got)
			}
		}
	})
}

// An outdated refresher may still answer, and its feed knows nothing of the current query's tables.
func TestLatestBelievesOnlyCurrentRefreshers(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.start()
	stranger := s.Process()
	stranger.Polls.Serve(func(request fleet.PollRequest) {
		stranger.Conn.Tasks.Go(func() {
			_ = stranger.Polls.Answer(t.Context(), []fleet.PollRequest{request}, map[string]bool{s.def.Name: true})
		})
	}).Await(t.Context())
	r := s.remote()
	for price := range int64(20) {
		s.table.Set(1, price)
		testbed.Equal(t, "the latest price", s.latest(r, 1).Value.Price, price)
	}
}

// deaf is a hook that loses the announcements of changes, and no other message.
type deaf struct{}

type deafConn struct{ net.Conn }

func (c deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte(":changes\r\n$"), []byte(":nowhere\r\n$")))
	return n, err
}

func (deaf) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := next(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return deafConn{conn}, nil
	}
}

func (deaf) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (deaf) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestLatestNeedsNoAnnouncement(t *testing.T) {
	t.Parallel()
	for name, query := range map[string]string{
		"by key":       "select id, name, price from TABLE where id = key.id",
		"as a dataset": "select id, name, price from TABLE where id between key.id and key.id",
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, sandbox.Single, 3)
			s.def.Query = s.table.SQL(query)
			s.start()
			rdb := sandboxtest.Client(t, s.Redis)
			rdb.AddHook(deaf{})
			r, random := testbed.For(s.ClientOn(rdb, reader.Config{}), s.def), rand.New(rand.NewPCG(3, 4))
			for round := range 40 {
				s.preload(r, span(1, 6))
				id, price := s.write(random, round)
				testbed.Equal(t, "the price", s.latest(r, id).Value.Price, price)
			}
		})
	}
}

func TestLatestSeesACommitWhoseMarkAFailoverHasLost(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.Fleet = testbed.New(t, sandboxtest.Redis(t, sandbox.RedisOptions{}))
	s.data = s.Process().Open(testbed.Remote(s.def))
	s.data.State.Follow() // So that it learns of each failover.
	s.start()
	s.spendBudget()
	ctx, key, r := t.Context(), s.Prefix+"sku:1", s.remote()
	host, port, _ := net.SplitHostPort(s.Redis.Nodes()[0].Addr)
	for price := range int64(3) {
		var unmarked string
		s.until("a fresh value", func() bool {
			s.latest(r, 1)
			unmarked = s.RDB.Get(ctx, key).Val()
			return !s.read(r, 1).Stale
		})
		s.table.Set(1, price)
		s.awaitFeed()
		_, err := s.RDB.TxPipelined(ctx, func(failover redis.Pipeliner) error {
			failover.Set(ctx, key, unmarked, 0)
			failover.Do(ctx, "replicaof", host, port) // of itself
			failover.Do(ctx, "replicaof", "no", "one")
			return nil
		})
		must(t, err)
		testbed.Equal(t, "the price", s.latest(r, 1).Value.Price, price)
	}
}

func TestLatestNeedsNoQueryForAnUnchangedKeyAndOnePollForAContext(t *testing.T) {
	s := newShop(t, sandbox.Single, 20)
	s.start()
	tap := s.Tap()
	r := testbed.For(s.ClientOn(tap.UniversalClient, reader.Config{}), testbed.Remote(s.def))
	s.preload(r, span(1, 20))
	// On a busy machine the feed may answer too late, and the keys are then loaded.
	s.until("a context that needs no query", func() bool {
		queries, polls := s.table.Calls(), len(tap.Trips("everwarm:polls"))
		ctx := reader.Latest(t.Context())
		for _, id := range span(1, 10) {
			s.lookup(ctx, r, id)
		}
		_, err := r.GetMany(ctx, span(1, 20))
		must(t, err)
		testbed.Equal(t, "the requests for a poll", len(tap.Trips("everwarm:polls"))-polls, 1)
		return s.table.Calls() == queries
	})
}

func TestLatestLoadsWhereNoFeedVouches(t *testing.T) {
	for name, start := range map[string]func(*shop){
		"unwatched": func(s *shop) {
			s.def.WatchAll = false
			s.Worker(s.def)
		},
		"an unwatched table": func(s *shop) {
			s.table.Exec("create table TABLE_extra (id bigint)")
			s.def.Query = s.table.SQL("select id, name, price from TABLE left join TABLE_extra using (id) where id = key.id")
			s.def.Unwatched, s.def.Watch = []string{s.table.Name}, []dataset.Watch{{Table: s.table.Name + "_extra", Key: []string{"id"}}}
			s.launch()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, 3, func(t *testing.T, s *shop) {
				start(s)
				readers, random := s.readers(), rand.New(rand.NewPCG(5, 6))
				for round := range 12 {
					r := readers[round%len(readers)]
					s.preload(r, span(1, 6))
					id, price := s.write(random, round)
					testbed.Equal(t, "the price", s.latest(r, id).Value.Price, price)
				}
			})
		})
	}
}

func TestLatestNeverGivesTheOldValue(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	w := s.start()
	readers := s.readers()
	withFallback := s.def
	withFallback.Fallback = func(context.Context, int64) (testbed.SKU, error) { return testbed.SKU{Price: 1}, nil }
	fallsBack := testbed.For(s.Client(reader.Config{}), withFallback)
	for _, r := range append(readers, fallsBack) {
		s.read(r, 1)
	}
	s.table.Fail(errors.New("broken"))
	s.table.Set(1, 50)
	for _, r := range readers {
		if sku, err := r.Get(reader.Latest(t.Context()), 1); !errors.Is(err, reader.ErrUnavailable) {
			t.Errorf("with a loader that fails, the read gave %+v, %v", sku, err)
		}
	}
	testbed.Equal(t, "the source", s.latest(fallsBack, 1).Source, reader.FromFallback)

	s.table.Fail(nil)
	testbed.Equal(t, "the price", s.latest(readers[1], 1).Value.Price, 50)
	w.Stop()
	s.table.Set(1, 60)
	testbed.Equal(t, "the price just after the feed has stopped", s.latest(readers[1], 1).Value.Price, 60)
}

func TestAWatchedValueIsNotMadeFromOneThatLags(t *testing.T) {
	s := newShop(t, sandbox.Single, 1)
	s.def.MaxLag = time.Hour
	inner := s.remote()
	outer := dataset.Def[int64, int64]{
		Name: "double", TTL: time.Hour, Watch: []dataset.Watch{{Table: s.table.Name, Key: []string{"id"}}},
		Load: func(ctx context.Context, ids []int64) (map[int64]int64, error) {
			sku, err := inner.Get(ctx, ids[0])
			return map[int64]int64{ids[0]: 2 * sku.Price}, err
		},
	}
	s.start(outer)
	s.spendBudget()
	s.catchUp(inner)
	r := testbed.For(s.Client(reader.Config{}), testbed.Remote(outer))
	for price := range int64(5) {
		s.table.Set(1, price)
		got, err := r.Get(reader.Latest(t.Context()), 1)
		must(t, err)
		testbed.Equal(t, "the double price", got, 2*price)
	}
}
