package consistency

import (
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sort"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	members "github.com/everwarm/everwarm/internal/fleet"
	"github.com/everwarm/everwarm/internal/sandbox"
)

// nemesis injects faults. Its seed decides their order, victims and lengths.
type nemesis struct {
	*fleet
	random  *rand.Rand
	longest time.Duration // of a freeze, cut or stop
}

// deck returns every kind of fault that the topology has, shuffled.
func (n nemesis) deck() []func() fault {
	deck := []func() fault{
		n.killReader, n.killRefresher, n.freezeMember, n.cutMember, n.loseReplies,
		n.dropConnections, n.flushRedis, n.freezeRedis, n.restartPostgres, n.failover,
	}
	if n.topology == sandbox.Single {
		deck[len(deck)-1] = n.restartRedis
	}
	n.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

func (f *fleet) inject(do func() fault) fault {
	start := now()
	done := do()
	done.span = span{start, now()}
	f.faultsMu.Lock()
	defer f.faultsMu.Unlock()
	f.faults = slices.Insert(f.faults, sort.Search(len(f.faults), func(i int) bool { return f.faults[i].start > start }), done)
	return done
}

func (n nemesis) pause(most time.Duration) {
	time.Sleep(most/8 + time.Duration(n.random.Int64N(int64(most-most/8))))
}

func (n nemesis) victim(fits func(*child) bool) *child {
	return pickOne(n.random, slices.DeleteFunc(slices.Clone(n.children), func(c *child) bool { return !fits(c) }))
}

func (n nemesis) killReader() fault    { return n.replace(false) }
func (n nemesis) killRefresher() fault { return n.replace(true) }

func (n nemesis) replace(refresher bool) fault {
	c := n.victim(func(c *child) bool { return c.Mortal && c.Refresher == refresher })
	n.restart(c)
	return fault{name: "kill -9", victim: c.Name}
}

func (f *fleet) restart(c *child) {
	f.kill(c)
	f.spawn(c)
	f.ask(c, order{Verb: churn})
}

func (n nemesis) freezeMember() fault {
	c := n.victim(func(*child) bool { return true })
	must(c.cmd.Process.Signal(syscall.SIGSTOP))
	n.pause(n.longest)
	must(c.cmd.Process.Signal(syscall.SIGCONT))
	return fault{name: "freeze", victim: c.Name, effects: noRedis}
}

// cutMember holds a member's traffic, and then delivers it late.
func (n nemesis) cutMember() fault {
	return n.tamper("cut off", noRedis|silenced, n.longest, (*sandbox.Proxy).Pause, (*sandbox.Proxy).Resume)
}

// loseReplies makes a member's client repeat commands that Redis has run.
func (n nemesis) loseReplies() fault {
	return n.tamper("lost replies", noRedis, n.longest/8, (*sandbox.Proxy).PauseReplies, func(p *sandbox.Proxy) {
		p.Drop()
		p.Resume()
	})
}

func (n nemesis) tamper(name string, effects effect, most time.Duration, begin, end func(*sandbox.Proxy)) fault {
	c := n.victim(func(c *child) bool { return c.Proxied })
	for _, proxy := range c.proxies {
		begin(proxy)
	}
	n.pause(most)
	for _, proxy := range c.proxies {
		end(proxy)
	}
	return fault{name: name, victim: c.Name, effects: effects}
}

func (n nemesis) dropConnections() fault {
	for _, node := range n.redis.Nodes() {
		admin := node.Client()
		for _, clients := range []string{"normal", "pubsub"} {
			must(admin.ClientKillByFilter(n.t.Context(), "type", clients).Err())
		}
		must(admin.Close())
	}
	return fault{name: "dropped connections", effects: noRedis}
}

func (f *fleet) flushRedis() fault {
	must(f.redis.FlushAll(f.t.Context()))
	return fault{name: "FLUSHALL", effects: wiped}
}

func (n nemesis) freezeRedis() fault {
	most := n.longest
	if n.topology != sandbox.Single {
		most = sandbox.NodeTimeout / 4 // or it would be a failover that the history does not know of
	}
	node := pickOne(n.random, n.masters())
	must(node.Freeze())
	n.pause(most)
	must(node.Thaw())
	return fault{name: "Redis frozen", effects: noRedis}
}

func (n nemesis) restartRedis() fault { return n.withoutRedis(func() { n.pause(n.longest / 2) }) }

func (f *fleet) withoutRedis(meanwhile func()) fault {
	node := f.redis.Nodes()[0]
	must(node.Kill())
	meanwhile()
	must(node.Start(f.t.Context()))
	return fault{name: "Redis restart", effects: noRedis | wiped}
}

func (n nemesis) restartPostgres() fault {
	return n.withoutPostgres(func() { n.pause(n.longest / 2) })
}

func (f *fleet) withoutPostgres(meanwhile func()) fault {
	must(f.postgres.Stop(f.t.Context()))
	meanwhile()
	must(f.postgres.Start(f.t.Context()))
	return fault{name: "Postgres restart", effects: noPostgres}
}

// failover notes which keys the old master held and when it died, since only
// what it did last can be undone.
func (n nemesis) failover() fault {
	old := n.masters()[0].Addr
	keys := n.keysOn(old)
	conn, err := net.Dial("tcp", old)
	must(err)
	defer conn.Close()
	killed := make(chan instant, 1)
	go func() {
		_, _ = io.Copy(io.Discard, conn) // until the server is gone
		killed <- now()
	}()
	must(n.redis.Failover(n.t.Context()))
	return fault{name: "failover", effects: noRedis, killed: <-killed, keys: keys}
}

func (f *fleet) masters() []*sandbox.Node {
	masters, err := f.redis.Masters(f.t.Context())
	must(err)
	return masters
}

func (n nemesis) keysOn(master string) map[uint32]bool {
	rdb := n.redis.Client()
	defer rdb.Close()
	keys := map[uint32]bool{}
	for key := range n.Table.size() {
		keys[key] = true
		if cluster, ok := rdb.(*redis.ClusterClient); ok {
			node, err := cluster.MasterForKey(n.t.Context(), n.Table.dataset(key)+":"+strconv.Itoa(int(n.Table.holder(key))))
			must(err)
			keys[key] = node.Options().Addr == master
		}
	}
	return keys
}

// pastLease is long enough for a freeze to cost a holder its lease.
const pastLease = members.LeaseLife + 2*time.Second
