package outage_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/reader"
	"github.com/everwarm/everwarm/pkg/worker"
)

// These variables make the test binary a refresher whose loads never end.
const childRedis, childPrefix = "OUTAGE_CHILD_REDIS", "OUTAGE_CHILD_PREFIX"

// runChild prints a line for each load, and returns when its parent closes stdin or dies.
func runChild(addrs string) error {
	w, err := worker.New(redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Fields(addrs)}), worker.Config{Prefix: os.Getenv(childPrefix)})
	if err != nil {
		return err
	}
	err = w.Add(skuDef{Name: "sku", Timeout: time.Minute, Load: func(_ context.Context, ids []int64) (map[int64]testbed.SKU, error) {
		fmt.Println(ids)
		select {}
	}})
	if err != nil {
		return err
	}
	ended := make(chan error)
	go func() { ended <- w.Run(context.Background()) }()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	return <-ended
}

func (g *rig) startChild() (child *exec.Cmd, loads *bufio.Scanner) {
	g.t.Helper()
	var addrs []string
	for _, node := range g.Redis.Nodes() {
		addrs = append(addrs, node.Addr)
	}
	ctx, cancel := context.WithTimeout(g.t.Context(), time.Minute)
	child = exec.CommandContext(ctx, os.Args[0])
	child.Env = append(os.Environ(), childRedis+"="+strings.Join(addrs, " "), childPrefix+"="+g.Prefix)
	g.t.Cleanup(func() {
		cancel()
		_ = child.Wait()
	})
	_, err := child.StdinPipe()
	must(g.t, err)
	out, err := child.StdoutPipe()
	must(g.t, err)
	must(g.t, child.Start())
	return child, bufio.NewScanner(out)
}

func TestAnotherRefresherFinishesTheLoadsOfOneThatIsKilled(t *testing.T) {
	onEach(t, func(t *testing.T, topology sandbox.Topology) {
		g := sharedRig(t, topology)
		child, loads := g.startChild()
		r := g.remote()
		for id := range int64(2) {
			must(t, r.Refresh(t.Context(), id+1))
			if !loads.Scan() {
				t.Fatal("the child ended before it loaded")
			}
		}
		g.start()
		must(t, child.Process.Kill())
		killed := time.Now()

		g.expect(r, 1, 100)
		g.until("the refresh that nobody waits for", func() bool { return g.Raw("sku:2") != "" })
		if took := time.Since(killed); took > 10*time.Second || g.table.Loads(1) != 1 || g.table.Loads(2) != 1 {
			t.Errorf("it took %v, and queries of %v ids", took, g.table.Batches())
		}
	})
}

// skewed returns a client whose scripts see Redis's clock moved, which leaves
// this process's clock off by as much. It needs a Redis of its own, which knows
// no script as it was written, so that each is sent in full.
func (g *rig) skewed(by time.Duration) redis.UniversalClient {
	rdb := sandboxtest.Client(g.t, g.Redis)
	shifted := fmt.Sprintf("(function(t) return {t[1] + %d, t[2]} end)(call('TIME'))", int(by.Seconds()))
	rdb.AddHook(tap(func(cmd redis.Cmder) {
		if args := cmd.Args(); cmd.Name() == "eval" {
			args[1] = strings.ReplaceAll(args[1].(string), "call('TIME')", shifted)
		}
	}))
	return rdb
}

func TestAWrongClockCausesNoStormAndNoExtraFreshness(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{5 * time.Minute, -5 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			g := privateRig(t, sandbox.RedisOptions{})
			const ttl = time.Second
			g.def.TTL = ttl
			g.WorkerOn(g.skewed(skew), g.config(), g.def)
			r, began := testbed.For(g.ClientOn(g.skewed(skew), reader.Config{}), testbed.Remote(g.def)), time.Now()
			g.expect(r, 1, 100)
			if off := time.Until(time.UnixMicro(int64(g.Header("sku:1").Loaded))); (off - skew).Abs() > time.Minute {
				t.Fatalf("the clocks differ by %v", off)
			}
			g.until("two refreshes", func() bool {
				if e := g.expect(r, 1, 100); e.Age > time.Since(began)+ttl {
					t.Fatalf("the value's age is %v", e.Age)
				}
				return g.table.Calls() >= 3
			})
			if took := time.Since(began); took < 3*ttl/2 {
				t.Errorf("3 loads in %v", took)
			}
			g.awaitFresh(r, 1, 100)
			g.table.Hold()
			g.awaitStale(r)
		})
	}
}
