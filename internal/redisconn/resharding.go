package redisconn

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
)

// migrationPause is the wait for a slot whose keys are split between two masters.
const migrationPause = 20 * time.Millisecond

// isMigrating reports whether a slot is moving faster than the client's own redirects can follow.
func isMigrating(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked || redis.IsTryAgainError(err)
}

// RetryMigrating sends a command again for as long as its slot is moving, up to
// CallTimeout. Run does the same for its steps.
func RetryMigrating[C redis.Cmder](ctx context.Context, send func() C) C {
	for began := time.Now(); ; {
		cmd := send()
		if !isMigrating(cmd.Err()) || time.Since(began) >= CallTimeout || !background.Sleep(ctx, migrationPause) {
			return cmd
		}
	}
}

// WithSettledSlots runs work, and fails if a cluster's slots moved meanwhile.
// A scan can miss a key that moves to a master which it has been through.
func (c *Conn) WithSettledSlots(ctx context.Context, work func() error) error {
	before := c.describeSlots(ctx)
	if !strings.Contains(before, "[") {
		if err := work(); err != nil || before == c.describeSlots(ctx) {
			return err
		}
	}
	return fmt.Errorf("%w to scan, since the cluster's slots are moving", ErrRedis)
}

// describeSlots returns what each master says of its own slots. One that is moving is in brackets.
func (c *Conn) describeSlots(ctx context.Context) (all string) {
	if c.cluster == nil {
		return ""
	}
	masters, _ := c.Masters(ctx) // a scan reports that Redis fails
	for _, master := range masters {
		nodes, _ := Call(ctx, func(ctx context.Context) (string, error) { return master.Client.ClusterNodes(ctx).Result() })
		if own := regexp.MustCompile(`myself.*connected(.*)`).FindStringSubmatch(nodes); own != nil {
			all += own[1] + "\n"
		} else {
			all += c.describeMoves(ctx, master)
		}
	}
	return all
}

// describeMoves is for a master that denies CLUSTER NODES. Its text changes when the master hands over a key or a slot.
func (c *Conn) describeMoves(ctx context.Context, master Master) string {
	stats, _ := master.Info(ctx, "commandstats")
	ranges, _ := Call(ctx, func(ctx context.Context) ([]redis.ClusterSlot, error) {
		if c.cluster.Options().ClusterSlots != nil { // Sentinel has one master.
			return nil, nil
		}
		return master.Client.ClusterSlots(ctx).Result() // Redis 6.2 has no CLUSTER SHARDS
	})
	moves := stats.Text("cmdstat_migrate")
	for _, r := range ranges {
		moves += fmt.Sprintf(" %d-%d", r.Start, r.End)
	}
	return moves + "\n"
}
