package redisconn

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/everwarm/everwarm/internal/background"
)

// The limits of one round trip, which keep Redis responsive.
const (
	MaxItems = 500
	MaxBytes = 4 << 20
)

// command is what is sent for a step, or for those of its items that share a slot.
type command struct {
	step  *Step
	items []int
	reply *redis.Cmd
}

// Run sends the steps in one pipeline, and fills in their results. One server
// runs them in order. A step that is past MaxItems or MaxBytes takes further
// round trips, and the steps after it go with its last. Nil steps are skipped.
func (c *Conn) Run(ctx context.Context, steps ...*Step) error {
	var pending []*command
	for _, step := range steps {
		switch {
		case step == nil:
			continue
		case step.Once || step.Script == nil:
			pending = append(pending, &command{step: step})
			continue
		}
		step.Replies = make([]string, len(step.Keys))
		for start := 0; start < len(step.Keys); {
			if start > 0 {
				if err := c.roundTrip(ctx, pending); err != nil {
					return err
				}
				pending = nil
			}
			chunk := step.chunk(start)
			pending, start = append(pending, c.bySlot(step, chunk)...), start+len(chunk)
		}
	}
	return c.roundTrip(ctx, pending)
}

// Eval runs one step and returns its replies.
func (c *Conn) Eval(ctx context.Context, step *Step) ([]string, error) {
	if err := c.Run(ctx, step); err != nil {
		return nil, err
	}
	return step.Replies, nil
}

// chunk returns the items from start on that fit one round trip.
func (s *Step) chunk(start int) []int {
	items := make([]int, 0, min(len(s.Keys)-start, MaxItems))
	for i, size := start, 0; len(items) < cap(items) && size < MaxBytes; i++ {
		items = append(items, i)
		if s.Args != nil {
			size += len(s.Args[i])
		}
	}
	return items
}

func (c *Conn) bySlot(step *Step, items []int) []*command {
	if c.cluster == nil {
		return []*command{{step: step, items: items}}
	}
	var commands []*command
	inSlot := make(map[int]*command, len(items))
	for _, i := range items {
		slot := Slot(step.Keys[i])
		if inSlot[slot] == nil {
			inSlot[slot] = &command{step: step}
			commands = append(commands, inSlot[slot])
		}
		inSlot[slot].items = append(inSlot[slot].items, i)
	}
	return commands
}

func (c *Conn) roundTrip(ctx context.Context, commands []*command) error {
	if len(commands) == 0 {
		return nil
	}
	// The results are copied only afterwards, because send may outlive a call that times out.
	if err := Do(ctx, func(ctx context.Context) error { return c.send(ctx, commands) }); err != nil {
		return err
	}
	for _, cmd := range commands {
		cmd.copyResult()
	}
	return nil
}

// send repeats the commands whose script Redis has forgotten, or whose slot is moving.
func (c *Conn) send(ctx context.Context, commands []*command) error {
	for withSource := false; len(commands) > 0; {
		pipe := c.Client.Pipeline()
		for _, cmd := range commands {
			cmd.reply = redis.NewCmd(ctx, cmd.args(withSource)...)
			if len(cmd.step.Keys) > 0 {
				cmd.reply.SetFirstKeyPos(3)
			}
			_ = pipe.Process(ctx, cmd.reply)
		}
		// Each command has its own error. But a cluster client sends none of them if one is for a master that has failed.
		if _, err := pipe.Exec(ctx); errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			if groups := c.byMaster(commands); len(groups) > 1 {
				return c.sendApart(ctx, groups)
			}
		}

		var again []*command
		migrating := false
		for _, cmd := range commands {
			switch err := cmd.reply.Err(); {
			case err == nil && len(again) > 0 && c.cluster == nil:
				again = append(again, cmd) // so that the steps still take effect in order
			case err == nil:
			case redis.HasErrorPrefix(err, "NOSCRIPT"):
				withSource, again = true, append(again, cmd)
			case isMigrating(err):
				migrating, again = true, append(again, cmd)
			case !cmd.step.Optional:
				return err
			}
		}
		if migrating && !background.Sleep(ctx, migrationPause) {
			return ctx.Err()
		}
		commands = again
	}
	return nil
}

// byMaster groups commands by their master. A plain command's key is not known, so it is a group by itself.
func (c *Conn) byMaster(commands []*command) map[int][]*command {
	groups, topology := map[int][]*command{}, c.Topology()
	for i, cmd := range commands {
		group := -1 - i
		if len(cmd.items) > 0 {
			group = topology.Master(cmd.step.Keys[cmd.items[0]])
		} else if len(cmd.step.Keys) > 0 {
			group = topology.Master(cmd.step.Keys[0])
		}
		groups[group] = append(groups[group], cmd)
	}
	return groups
}

// sendApart sends all groups at once, each in its own pipeline, and returns the first failure.
func (c *Conn) sendApart(ctx context.Context, groups map[int][]*command) error {
	var sending errgroup.Group
	for _, commands := range groups {
		sending.Go(func() error { return c.send(ctx, commands) })
	}
	return sending.Wait()
}

func (cmd *command) args(withSource bool) []any {
	step := cmd.step
	if step.Script == nil {
		return step.Command
	}
	args := make([]any, 3, 3+len(step.Shared)+max(3*len(cmd.items), 4))
	args[0], args[1] = "evalsha", &step.Script.hash
	if withSource || !step.Script.sent.Load() {
		step.Script.sent.Store(true)
		args[0], args[1] = "eval", step.Script.source
	}
	if step.Once {
		for _, key := range step.Keys {
			args = append(args, key)
		}
	}
	for _, keys := range [...][]string{step.Keys, step.SecondKeys} {
		for i := 0; keys != nil && i < len(cmd.items); i++ {
			args = append(args, &keys[cmd.items[i]]) // a pointer needs no allocation
		}
	}
	if len(step.Keys) > 0 && !step.Once {
		args[3] = step.Keys[cmd.items[0]] // but a cluster client finds the slot only of a string
	}
	args[2] = len(args) - 3
	args = append(args, step.Shared...)
	for i := 0; step.Args != nil && i < len(cmd.items); i++ {
		args = append(args, &step.Args[cmd.items[i]])
	}
	return args
}

func (cmd *command) copyResult() {
	step := cmd.step
	if err := cmd.reply.Err(); err != nil {
		step.Err = Failed(err)
		return
	}
	step.Count, _ = cmd.reply.Val().(int64)
	replies, _ := cmd.reply.Val().([]any)
	if cmd.items == nil {
		step.Values, step.Replies = replies, slices.Grow(step.Replies, len(replies))
	}
	for i, reply := range replies {
		switch text, _ := reply.(string); {
		case cmd.items == nil:
			step.Replies = append(step.Replies, text)
		case i < len(cmd.items):
			step.Replies[cmd.items[i]] = text
		default:
			step.Trailers = append(step.Trailers, text)
		}
	}
}
