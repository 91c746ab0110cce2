package consistency

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

// sabotage is a change to one of the cache's scripts, with which a test shows that its checks can fail.
type sabotage struct{ Pattern, Replacement string }

// sabotageOf fails the test unless the script, a file under internal, has a match of the pattern.
func sabotageOf(t *testing.T, script, pattern, replacement string) *sabotage {
	source, err := os.ReadFile("../../internal/" + script)
	if err != nil || !regexp.MustCompile(pattern).Match(source) {
		t.Fatalf("%s has nothing that matches %s (%v)", script, pattern, err)
	}
	return &sabotage{pattern, replacement}
}

func (s *sabotage) apply(source string) string {
	return regexp.MustCompile(s.Pattern).ReplaceAllLiteralString(source, s.Replacement)
}

// scriptHook watches a member's scripts, to learn when it won each lease and when it marked a whole dataset.
type scriptHook struct {
	sabotage *sabotage // may be nil
	won      sync.Map  // by key, the instant at which the lease was asked for

	markedWhole func(dataset string, during span) // may be nil
}

func (h *scriptHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *scriptHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.around([]redis.Cmder{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (h *scriptHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.around(cmds, func() error { return next(ctx, cmds) })
	}
}

func (h *scriptHook) around(cmds []redis.Cmder, send func() error) error {
	for _, cmd := range cmds {
		// Redis never learns the true script, so each EVALSHA of it falls back to EVAL.
		if h.sabotage != nil && cmd.Name() == "eval" {
			cmd.Args()[1] = h.sabotage.apply(cmd.Args()[1].(string))
		}
	}
	asked := now()
	err := send()
	for _, cmd := range cmds {
		if script, ok := cmd.(*redis.Cmd); ok && strings.HasPrefix(cmd.Name(), "eval") {
			h.noteLeases(script, asked)
			h.noteWholeMark(script, asked)
		}
	}
	return err
}

// noteLeases knows look.lua by its lease keys, and by results that start with w.
func (h *scriptHook) noteLeases(script *redis.Cmd, asked instant) {
	results, _ := script.StringSlice()
	keys := script.Args()[3:]
	if len(keys) < 2*len(results) {
		return
	}
	for i, result := range results {
		if name, ok := keys[len(results)+i].(*string); ok && strings.HasPrefix(result, "w") && strings.HasPrefix(*name, "rebuild:{") {
			lease := *name
			h.won.Store(parseKey(lease[strings.LastIndex(lease, ":")+1:len(lease)-1]), asked)
		}
	}
}

func parseKey(id string) uint32 {
	key, err := strconv.ParseUint(id, 10, 32)
	must(err)
	return uint32(key)
}

// noteWholeMark knows mark_all.lua by its key, a dataset's state, and by its two arguments, of which the first is a number.
func (h *scriptHook) noteWholeMark(script *redis.Cmd, asked instant) {
	args := script.Args()[3:]
	if h.markedWhole == nil || len(args) != 3 {
		return
	}
	name, isState := strings.CutSuffix(text(args[0]), "}:state")
	_, err := strconv.ParseUint(text(args[1]), 10, 32)
	if isState && err == nil {
		h.markedWhole(name[strings.LastIndexAny(name, "{:")+1:], span{asked, now()})
	}
}

// text returns an argument of a command as Redis gets it.
func text(arg any) string {
	if pointer, ok := arg.(*string); ok {
		return *pointer
	}
	return fmt.Sprint(arg)
}

// leaseAge returns, once for each lease, the microseconds from its request until start; else 0.
func (h *scriptHook) leaseAge(key uint32, start instant) uint32 {
	if asked, ok := h.won.LoadAndDelete(key); ok {
		return uint32(max(1, (start - asked.(instant)).Microseconds()))
	}
	return 0
}
