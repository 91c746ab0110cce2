package redisconn

import (
	"context"
	"fmt"
	"regexp"
	"strings"
)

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
		}
	}
	return all
}
