package access

import (
	"fmt"
	"strings"

	"github.com/everwarm/everwarm/internal/queue"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// commands has a well-formed call of each command that the cache, its scripts and Asynq need, with K for a key.
// A test fails if one is missing. Eviction also tries OBJECT, PTTL and DBSIZE, and does without them.
const commands = `ping, time, info, scan 0, eval 0 0, evalsha 0 0, publish K 1, subscribe K,
	exists K, type K, del K, unlink K,
	expire K 1, expireat K 1, pexpire K 1,
	get K, getex K, mget K, set K 1, setnx K 1, mset K 1, incr K, strlen K,
	getrange K 0 0, setrange K 0 1,
	hget K 1, hmget K 1, hgetall K, hset K 1 1, hincrby K 1 1, hdel K 1,
	lindex K 0, lrange K 0 0, llen K, lpush K 1, rpush K 1, lrem K 0 1, rpoplpush K K,
	sadd K 1, srem K 1, sismember K 1, smembers K,
	zadd K 1 1, zrem K 1, zcard K, zscore K 1,
	zrange K 0 0, zrangebyscore K 0 0, zremrangebyrank K 0 0, zremrangebyscore K 0 0`

// Only Bloom filters and rankings need these.
const (
	filterCommands = `, setbit K 0 1, bitcount K, bitop or K K`
	boardCommands  = `, rename K K, hlen K, hscan K 0, zrank K 1, zlexcount K - +`
)

// Names holds the starts of the keys and channels that the cache needs on one Redis.
// Whole families are asked for, so that an ACL that passes allows their every member.
type Names struct {
	Keys, Channels []string
	Datasets       []string // whose values it holds
	// Filters and Boards say that one of those datasets has a Bloom filter, or is a ranking.
	Filters, Boards bool
}

// AddCache adds the names for the values of some datasets.
func (n *Names) AddCache(prefix string, datasets []string) {
	n.Keys = append(n.Keys, prefix+"everwarm:", prefix+"rebuild:")
	n.Channels = append(n.Channels, prefix+"everwarm:")
	n.Datasets = datasets
	for _, name := range datasets {
		n.Keys = append(n.Keys, prefix+name+":")
	}
}

// AddQueues adds the names for the jobs.
func (n *Names) AddQueues(prefix string) {
	keys, channels := queue.NameStarts(prefix)
	n.Keys, n.Channels = append(n.Keys, keys), append(n.Channels, channels)
}

// probe is a command that tests for something that the cache needs.
type probe struct {
	needs string
	kind  string // of that thing, as the word that Redis's refusal would have
	args  []any
}

func commandProbe(args ...any) probe {
	return probe{strings.ToUpper(fmt.Sprint(args[0])), "command", args}
}

func (n Names) probes() (all []probe) {
	token := redisconn.NewToken()
	for _, start := range n.Keys {
		all = append(all, probe{"the keys " + start + "*", "key", []any{"getex", start + token}}) // GETEX both reads and writes.
	}
	for _, start := range n.Channels {
		all = append(all, probe{"the channels " + start + "*", "channel", []any{"publish", start + token, ""}})
	}
	calls := commands
	if n.Filters {
		calls += filterCommands
	}
	if n.Boards {
		calls += boardCommands
	}
	for call := range strings.SplitSeq(calls, ",") {
		var args []any
		for word := range strings.FieldsSeq(call) {
			args = append(args, strings.Replace(word, "K", n.Keys[0]+token, 1))
		}
		all = append(all, commandProbe(args...))
	}
	return all
}
