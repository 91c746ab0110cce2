package fleet

import (
	"context"

	"github.com/everwarm/everwarm/internal/redisconn"
)

// ReadTrouble returns State.Trouble as Redis has it now. Unlike a poll, it writes nothing.
func (d *Dataset) ReadTrouble(ctx context.Context) (string, error) {
	read := &redisconn.Step{Command: []any{"hmget", d.stateKey, "trouble"}}
	if err := d.member.conn.Run(ctx, read); err != nil {
		return "", err
	}
	return read.Replies[0], nil
}
