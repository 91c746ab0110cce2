package store

import (
	"strconv"

	"github.com/everwarm/everwarm/pkg/envelope"
)

// Every Redis key and channel is built here; hotkey.CopyKey adds the copies.
// Keys that one script uses together share a {tag}, and so a cluster slot.

const namespace = "everwarm:"

// Key returns the Redis key of an id's envelope.
func (d *Dataset) Key(id string) string { return d.keyPrefix + id }

func (d *Dataset) leaseKey(id string) string {
	return d.s.prefix + "rebuild:{" + d.keyPrefix + id + "}"
}

func (d *Dataset) queuedKey(id string, version envelope.Time) string {
	return d.s.ownKey("queued:{" + d.Key(id) + "}:" + strconv.FormatInt(int64(version), 10))
}

func (d *Dataset) reloadKey(id string) string { return d.s.ownKey("reload:{" + d.Key(id) + "}") }

func (d *Dataset) stateKey() string      { return d.ownKey("state") }
func (d *Dataset) refreshersKey() string { return d.ownKey("refreshers") }
func (d *Dataset) hotKey() string        { return d.ownKey("hot") }
func (d *Dataset) hotRatesKey() string   { return d.ownKey("rates") }
func (d *Dataset) channel() string       { return d.ownKey("changes") }

func (d *Dataset) lockKey(chore Chore) string { return d.ownKey("lock:" + string(chore)) }

func (d *Dataset) readsKey(second int64) string {
	return d.ownKey("reads:" + strconv.FormatInt(second, 10))
}

func (d *Dataset) shardKey(shard int) string {
	return d.s.ownKey("filter:{" + d.name + ":" + strconv.Itoa(shard) + "}")
}
func (d *Dataset) successorKey(shard int) string { return d.shardKey(shard) + ":next" }

func (s *Store) guardKey() string      { return s.ownKey("guard") }
func identityKey(prefix string) string { return prefix + namespace + "identity" }

func (d *Dataset) ownKey(name string) string { return d.s.ownKey("{" + d.name + "}:" + name) }
func (s *Store) ownKey(name string) string   { return s.prefix + namespace + name }
