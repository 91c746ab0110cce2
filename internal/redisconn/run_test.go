package redisconn_test

import (
	"errors"
	"testing"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
)

const setEach = `
for i, key in ipairs(KEYS) do call('SET', key, ARGV[i]) end
return ARGV`

func TestRunAnswersEachItemHoweverItIsSplit(t *testing.T) {
	t.Parallel()
	for _, topology := range []sandbox.Topology{sandbox.Single, sandbox.Cluster} {
		f := testbed.New(t, servers.Redis(t, topology))
		tap := f.Tap()
		conn := f.ProcessOn(tap.UniversalClient, engine.Config{}).Conn
		step := &redisconn.Step{Script: redisconn.NewScript(setEach), Args: testbed.IDs(0, redisconn.MaxItems)}
		for _, id := range step.Args {
			step.Keys = append(step.Keys, f.Prefix+id)
		}
		must(t, conn.Run(t.Context(), nil, step))
		testbed.Equal(t, "the replies", step.Replies, step.Args)
		testbed.Equal(t, "the last key", f.Raw("500"), "500")
		if topology == sandbox.Single {
			testbed.Equal(t, "the round trips", len(tap.Trips(f.Prefix)), 2)
		}
	}
}

func TestStepsStayInOrderWhenRedisHasForgottenAScript(t *testing.T) {
	t.Parallel()
	f := testbed.New(t, sandboxtest.Redis(t, sandbox.RedisOptions{}))
	conn, script, key := f.Process().Conn, redisconn.NewScript(setEach), f.Prefix+"key"
	for _, value := range []string{"first", "second"} {
		read := &redisconn.Step{Command: []any{"mget", key}}
		must(t, conn.Run(t.Context(), script.Once([]string{key}, value), read))
		testbed.Equal(t, "the value after the script", read.Replies, []string{value})
		must(t, f.RDB.ScriptFlush(t.Context()).Err())
	}
}

func TestOnlyAnOptionalStepFailsAlone(t *testing.T) {
	conn := servers.Fleet(t).Process().Conn
	wrong := &redisconn.Step{Command: []any{"mget"}, Optional: true}
	if err := conn.Run(t.Context(), wrong); err != nil || !errors.Is(wrong.Err, redisconn.ErrRedis) {
		t.Errorf("got %v, and in the step %v", err, wrong.Err)
	}
	if err := conn.Run(t.Context(), &redisconn.Step{Command: []any{"mget"}}); !errors.Is(err, redisconn.ErrRedis) {
		t.Errorf("got %v", err)
	}
}
