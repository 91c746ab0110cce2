package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

const awkwardPassword = `p@ss "wörd" \ #/`

func fill(t *testing.T, client redis.UniversalClient) {
	t.Helper()
	for i := range 50 {
		check(t, client.Set(t.Context(), fmt.Sprint("key", i), i, 0).Err())
	}
}

// kept counts the keys from fill that read back.
func kept(t *testing.T, client redis.UniversalClient) int {
	count := 0
	for i := range 50 {
		if got, err := client.Get(t.Context(), fmt.Sprint("key", i)).Int(); err == nil && got == i {
			count++
		}
	}
	return count
}

func masters(t *testing.T, r *sandbox.Redis) []*sandbox.Node {
	t.Helper()
	nodes, err := r.Masters(t.Context())
	check(t, err)
	return nodes
}

// impatientGet reads a key from addr once, and waits only briefly for the reply.
func impatientGet(t *testing.T, addr string) error {
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: 100 * time.Millisecond, MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	return client.Get(t.Context(), "key0").Err()
}

func TestSingle(t *testing.T) {
	t.Parallel()
	r := sandboxtest.Redis(t, sandbox.RedisOptions{AllowEmbedded: true, Args: []string{"--maxmemory", "9000000"}})
	limit := sandboxtest.Client(t, r).ConfigGet(t.Context(), "maxmemory").Val()["maxmemory"]
	if r.Embedded || limit != "9000000" {
		t.Errorf("Embedded = %v and maxmemory = %q, want a real server with the Args", r.Embedded, limit)
	}
	testFaults(t, r)
}

func TestEmbedded(t *testing.T) {
	t.Setenv("PATH", "")
	if _, err := sandbox.StartRedis(t.Context(), sandbox.RedisOptions{}); err == nil || !strings.Contains(err.Error(), "not installed") {
		t.Fatalf("got %v, want an error that redis-server is not installed", err)
	}
	r := sandboxtest.Redis(t, sandbox.RedisOptions{AllowEmbedded: true})
	if !r.Embedded {
		t.Fatal("Embedded is false")
	}
	client := sandboxtest.Client(t, r)
	check(t, client.Set(t.Context(), "brief", 1, 20*time.Millisecond).Err())
	sandboxtest.Eventually(t, "the key to expire", func() bool {
		return errors.Is(client.Get(t.Context(), "brief").Err(), redis.Nil)
	})
	testFaults(t, r)

	secure := sandboxtest.Redis(t, sandbox.RedisOptions{AllowEmbedded: true, TLS: true, Password: awkwardPassword})
	fill(t, sandboxtest.Client(t, secure))
}

func testFaults(t *testing.T, r *sandbox.Redis) {
	client, node := sandboxtest.Client(t, r), r.Nodes()[0]
	fill(t, client)

	check(t, node.Freeze())
	sandboxtest.Eventually(t, "a frozen node's silence", func() bool {
		return errors.Is(impatientGet(t, node.Addr), os.ErrDeadlineExceeded)
	})
	check(t, node.Thaw())
	if n := kept(t, client); n != 50 {
		t.Fatalf("%d keys after a thaw, want 50", n)
	}

	check(t, node.Freeze())
	check(t, node.Kill())
	if node.Freeze() == nil || len(masters(t, r)) != 0 {
		t.Fatal("a killed node counts as running")
	}
	check(t, node.Start(t.Context()))
	if err := client.Get(t.Context(), "key0").Err(); !errors.Is(err, redis.Nil) {
		t.Fatalf("got %v after a restart, want an empty server", err)
	}

	check(t, node.Freeze())
	check(t, r.Close())
	if node.Start(t.Context()) == nil {
		t.Fatal("a node started after Close")
	}
}

func TestFailover(t *testing.T) {
	t.Parallel()
	const addr = `127\.0\.0\.1:\d+`
	for _, tc := range []struct {
		opts sandbox.RedisOptions
		url  string
	}{
		{
			sandbox.RedisOptions{Topology: sandbox.Sentinel, User: "app", Password: awkwardPassword, TLS: true},
			`^rediss\+sentinel://app:[^@ ]+@` + addr + `\?master_name=everwarm$`,
		},
		{
			sandbox.RedisOptions{Topology: sandbox.Cluster, Replicas: 1, Password: awkwardPassword},
			`^redis\+cluster://:[^@ ]+@` + addr + `([?&]addr=` + addr + `){5}$`,
		},
	} {
		t.Run(string(tc.opts.Topology), func(t *testing.T) {
			t.Parallel()
			r := sandboxtest.Redis(t, tc.opts)
			if !regexp.MustCompile(tc.url).MatchString(r.URL()) {
				t.Errorf("URL = %s, want a match of %s", r.URL(), tc.url)
			}
			client := sandboxtest.Client(t, r)
			fill(t, client)
			before := masters(t, r)

			check(t, r.Failover(t.Context()))
			if after := masters(t, r); len(after) != len(before) || slices.Contains(after, before[0]) {
				t.Fatalf("%d masters became %d, or the first kept its place", len(before), len(after))
			}
			if n := kept(t, client); n != 50 {
				t.Fatalf("%d keys after a failover, want 50", n)
			}
			check(t, r.FlushAll(t.Context()))
			if n := kept(t, client); n != 0 {
				t.Fatalf("%d keys after a flush", n)
			}
		})
	}
}

func TestMoveSlots(t *testing.T) {
	t.Parallel()
	r := sandboxtest.Redis(t, sandbox.RedisOptions{Topology: sandbox.Cluster, User: "app", Password: awkwardPassword, TLS: true})
	client, to := sandboxtest.Client(t, r), r.Nodes()[1]
	fill(t, client)
	var slots []int
	for i := range 50 {
		slots = append(slots, int(client.ClusterKeySlot(t.Context(), fmt.Sprint("key", i)).Val()))
	}

	check(t, r.MoveSlots(t.Context(), slots, to))
	direct := to.Client()
	defer direct.Close()
	if onTarget, inCluster := kept(t, direct), kept(t, client); onTarget != 50 || inCluster != 50 {
		t.Fatalf("the target serves %d keys and the cluster %d, want 50", onTarget, inCluster)
	}
	if r.MoveSlots(t.Context(), []int{16384}, to) == nil || r.Failover(t.Context()) == nil {
		t.Fatal("a slot out of range, or a failover without replicas, was accepted")
	}
}

func TestStartRedisNamesTheCause(t *testing.T) {
	t.Parallel()
	for want, opts := range map[string]sandbox.RedisOptions{
		"unknown Topology": {Topology: "ring"},
		"negative":         {Topology: sandbox.Cluster, Masters: -1},
		"need a Cluster":   {Masters: 2},
		"no Replicas":      {Replicas: 1},
		"needs a Password": {User: "app"},
		"no-such-setting":  {Args: []string{"--no-such-setting", "1"}},
	} {
		if _, err := sandbox.StartRedis(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", opts, err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := sandbox.StartRedis(ctx, sandbox.RedisOptions{Topology: sandbox.Cluster}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}
