package released

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Where format 1 keeps what depends on the moment or on the server. These are
// written out, and not imported, so that they stay as they were released.
const (
	envelopeMagic = "\x9d\xa3ew1"
	versionOffset = 8
	loadedOffset  = 17
	usedOffset    = 26

	shardPrefix         = "everwarm:filter:"
	replicationIDOffset = 8

	// historyField names the servers that held a dataset's state. A state without it takes this server for its own.
	historyField = "history"
)

// snapshot is a set of Redis keys, and the time at which they were saved.
type snapshot struct {
	SavedAt int64 `json:"saved_at_us"`
	Keys    []struct {
		Name   string
		TTL    int64 `json:"ttl_ms"`
		String string
		Hash   map[string]string
		List   []string
		Set    []string
		Sorted map[string]float64
	}
}

func (d *deployment) readFile(name string) []byte {
	d.Helper()
	data, err := os.ReadFile(filepath.Join(d.release, name))
	d.must(err)
	return data
}

// restore loads a snapshot as if it had been saved just now, by this Redis.
func (d *deployment) restore(name string) {
	d.Helper()
	var saved snapshot
	d.must(json.Unmarshal(d.readFile(name), &saved))
	ctx := d.Context()
	now, err := d.rdb.Time(ctx).Result()
	d.must(err)
	elapsed := now.Sub(time.UnixMicro(saved.SavedAt))

	_, err = d.rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, key := range saved.Keys {
			if key.String != "" {
				pipe.Set(ctx, key.Name, d.patchString(key.Name, d.decode(key.String), elapsed), time.Duration(key.TTL)*time.Millisecond)
			}
			delete(key.Hash, historyField)
			for field, value := range key.Hash {
				pipe.HSet(ctx, key.Name, field, d.patchField(field, d.decode(value), elapsed))
			}
			for _, item := range key.List {
				pipe.RPush(ctx, key.Name, item)
			}
			for _, member := range key.Set {
				pipe.SAdd(ctx, key.Name, member)
			}
			for member, score := range key.Sorted {
				pipe.ZAdd(ctx, key.Name, redis.Z{Score: score, Member: member})
			}
		}
		return nil
	})
	d.must(err)
}

func (d *deployment) decode(text string) string {
	digits, isBinary := strings.CutPrefix(text, "hex:")
	if !isBinary {
		return text
	}
	data, err := hex.DecodeString(digits)
	d.must(err)
	return string(data)
}

// patchString moves an envelope's times forward, and gives a shard this server's replication id.
func (d *deployment) patchString(key, value string, elapsed time.Duration) []byte {
	data := []byte(value)
	switch {
	case strings.HasPrefix(value, envelopeMagic):
		for _, offset := range []int{versionOffset, loadedOffset, usedOffset} {
			binary.BigEndian.PutUint64(data[offset:], binary.BigEndian.Uint64(data[offset:])+uint64(elapsed.Microseconds()))
		}
	case strings.HasPrefix(key, shardPrefix):
		info, err := d.rdb.InfoMap(d.Context(), "replication").Result()
		d.must(err)
		copy(data[replicationIDOffset:], info["Replication"]["master_replid"])
	}
	return data
}

// patchField moves a hash field forward if it holds a time. Zero means never, and stays.
func (d *deployment) patchField(field, value string, elapsed time.Duration) string {
	unit, isTime := map[string]time.Duration{
		"caught_up": time.Microsecond, "sweep": time.Microsecond, "filter": time.Microsecond, "pending_since": time.Nanosecond,
		"marked": time.Microsecond, "served": time.Microsecond, "prune": time.Microsecond,
	}[field]
	if !isTime || value == "0" {
		return value
	}
	saved, err := strconv.ParseInt(value, 10, 64)
	d.must(err)
	return strconv.FormatInt(saved+int64(elapsed/unit), 10)
}
