package notify_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/engine"
	"github.com/everwarm/everwarm/internal/notify"
	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/internal/sandbox/sandboxtest"
	"github.com/everwarm/everwarm/internal/testbed"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// ear records what a topic's listener hears.
type ear struct {
	t      *testing.T
	events chan any
}

const reset, catchUp = "reset", "catch up"

func listen(t *testing.T, p *testbed.Process) (*notify.Topic, ear) {
	topic, e := p.Bus.Topic("sku"), ear{t, make(chan any, 100)}
	topic.Listen(notify.Listener{
		Changed: func(all []notify.Announcement) {
			for _, a := range all {
				e.events <- a
			}
		},
		Generation: func(g envelope.Generation, _ string) { e.events <- g },
		CatchUp:    func(context.Context) { e.events <- catchUp },
		Reset:      func() { e.events <- reset },
	})
	return topic, e
}

func (e ear) want(events ...any) {
	e.t.Helper()
	for _, want := range events {
		sandboxtest.Eventually(e.t, fmt.Sprint(want), func() bool { return len(e.events) > 0 })
		testbed.Equal(e.t, "the next event", <-e.events, want)
	}
}

func TestAScriptsAnnouncementReachesThisProcessAndOthers(t *testing.T) {
	f := servers.Fleet(t)
	sender := f.Process()
	topic, here := listen(t, sender)
	other, there := listen(t, f.Process())
	other.Subscribe()
	there.want(catchUp, reset)

	script := redisconn.NewScript(notify.Lua, `announce(SUPERSEDED, KEYS[1], pack8(7), '') return withAnnouncement({ '' }, 1)`)
	long := strings.Repeat("x", 1000)
	for id, channel := range map[string]string{"1": topic.Channel, long: ""} { // with none, Deliver publishes
		step := &redisconn.Step{Script: script, Keys: []string{"sku:" + id}, Shared: []any{channel, len("sku:")}}
		must(t, sender.Conn.Run(t.Context(), step))
		must(t, sender.Conn.Run(t.Context(), topic.Deliver(step)))
		want := notify.Announcement{Kind: notify.Superseded, ID: id, Version: 7}
		here.want(want)
		there.want(want)
	}
}

func TestAMessageThatCannotBeReadMayBeAboutAnyKey(t *testing.T) {
	f := servers.Fleet(t)
	topic, e := listen(t, f.Process())
	topic.Subscribe()
	e.want(catchUp, reset)
	for message, want := range map[string]any{
		"g\x00\x00\x00\x05":                 envelope.Generation{Current: 5},
		"g\x00\x00\x00\x05\x00\x00\x00\x02": envelope.Generation{Current: 5, Stale: 2},
		"g\x05":                             reset,
		"":                                  reset,
		"k\x00versio\x00\x00\x09short":      reset,
		"k\x09version\x00\x011":             reset,
		"k\x02version\x00\x031\x00x":        reset,
	} {
		must(t, f.RDB.Publish(t.Context(), topic.Channel, message).Err())
		e.want(want)
	}
}

func TestASilentConnectionIsCutOffAndThenCatchesUp(t *testing.T) {
	f := servers.Fleet(t)
	proxy := sandboxtest.Proxy(t, f.Redis.Nodes()[0].Addr)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr()})
	t.Cleanup(func() { rdb.Close() })
	topic, e := listen(t, f.ProcessOn(rdb, engine.Config{}))
	topic.Subscribe()
	connected := func() bool { return !topic.CutOff() }
	sandboxtest.Eventually(t, "the subscription", connected)
	e.want(catchUp, reset)

	proxy.Pause()
	sandboxtest.Eventually(t, "the silence to be noticed", topic.CutOff)
	proxy.Resume()
	sandboxtest.Eventually(t, "a new subscription", connected)
	e.want(catchUp, reset)
}
