package consistency

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
)

// hardDeck is deck with the faults that take too long for a quick run.
func (n nemesis) hardDeck() []func() fault {
	deck := append(n.deck(), n.fillRedis, n.twoAtOnce, n.twoAtOnce, n.twoAtOnce)
	if n.topology == sandbox.Cluster {
		deck = append(deck, n.loseShard)
	}
	n.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// twoAtOnce has a fault of Redis coincide with one of a member or of Postgres.
func (n nemesis) twoAtOnce() fault {
	other := nemesis{n.fleet, rand.New(rand.NewPCG(n.random.Uint64(), 0)), n.longest}
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() {
		other.inject(pickOne(other.random, []func() fault{other.freezeMember, other.cutMember, other.loseReplies, other.restartPostgres}))
	})
	n.pause(n.longest / 16)
	return pickOne(n.random, []func() fault{n.flushRedis, n.freezeRedis, n.dropConnections, n.fillRedis})()
}

// fillRedis leaves a master with no room, and with too little of the cache's for eviction to help.
func (n nemesis) fillRedis() fault {
	admin := pickOne(n.random, n.masters()).Client()
	defer admin.Close()
	must(admin.ConfigSet(n.t.Context(), "maxmemory", "1").Err())
	n.pause(n.longest / 2)
	must(admin.ConfigSet(n.t.Context(), "maxmemory", "0").Err())
	return fault{name: "Redis full", effects: noRedis}
}

// loseShard kills a cluster's master once it has no replica. Both come back empty.
// The other masters go on serving meanwhile.
func (n nemesis) loseShard() fault {
	ctx, master := n.t.Context(), pickOne(n.random, n.masters())
	_, port, _ := strings.Cut(master.Addr, ":")
	nodes := n.redis.Nodes()
	replica := nodes[slices.IndexFunc(nodes, func(node *sandbox.Node) bool { return n.says(node, "master_port:"+port, "info", "replication") })]
	for _, node := range nodes {
		admin := node.Client()
		must(admin.ConfigSet(ctx, "cluster-require-full-coverage", "no").Err())
		must(admin.Close())
	}
	must(replica.Kill())
	must(master.Kill())
	n.pause(n.longest)
	must(master.Start(ctx))
	must(replica.Start(ctx))
	sandboxtest.Eventually(n.t, "the cluster to be whole", func() bool {
		return n.says(replica, "master_link_status:up", "info", "replication") &&
			!slices.ContainsFunc(nodes, func(node *sandbox.Node) bool {
				return !n.says(node, "cluster_state:ok", "cluster", "info") || !n.says(node, "cluster_slots_ok:16384", "cluster", "info")
			})
	})
	return fault{name: "a master and its replica dead", effects: noRedis | wiped}
}

// says reports whether a node's answer to a command has a line.
func (f *fleet) says(node *sandbox.Node, line string, command ...any) bool {
	admin := node.Client()
	defer admin.Close()
	answer, _ := admin.Do(f.t.Context(), command...).Text()
	return strings.Contains(answer, line+"\r\n")
}

// rollOut changes the query, and replaces the members that run it one at a time.
func (n nemesis) rollOut() fault {
	n.Shape++
	done := fault{name: "a new query", shape: n.Shape}
	for _, c := range n.children {
		if c.Refresher || c.Loader {
			c.Shape = n.Shape
			if n.restart(c); done.tookOver == 0 {
				done.tookOver = now()
			}
			n.pause(n.longest / 2)
		}
	}
	return done
}
