package notify

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/everwarm/everwarm/internal/redisconn"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// RecheckAfter is how long a process relies on announcements before it checks with Redis again.
const RecheckAfter = 3 * time.Second

// Listener hears of a dataset's changes. Its functions may be nil, and only CatchUp may block.
type Listener struct {
	// Changed receives announcements about keys. For this process's own changes it is
	// called before they return, and again when Redis echoes them.
	Changed func([]Announcement)
	// Generation receives each new generation. If a commit began it, changes lists the last such marks.
	Generation func(g envelope.Generation, changes string)
	// State says that the dataset's shared state has changed in a way that cannot wait for the next poll.
	State func()
	// CatchUp is called after announcements may have been missed, and before Reset.
	CatchUp func(context.Context)
	// Reset says that any key may have changed.
	Reset func()
}

// Topic is the channel on which one dataset's changes are announced. It is safe for concurrent use.
type Topic struct {
	Channel string

	bus         *Bus
	listeners   atomic.Pointer[[]Listener]
	sub         atomic.Pointer[Subscription]
	subscribers atomic.Int32
	mu          sync.Mutex
}

// Topic returns the topic of a dataset. A process must have only one for each.
func (b *Bus) Topic(dataset string) *Topic {
	t := &Topic{Channel: b.conn.Channel(b.conn.DatasetKey(dataset, "changes")), bus: b}
	t.listeners.Store(new([]Listener))
	return t
}

// Listen adds a listener. Until Subscribe is called, it hears only of this process's own changes.
func (t *Topic) Listen(l Listener) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listeners.Store(new(append(slices.Clone(*t.listeners.Load()), l)))
}

// Subscribe makes the listeners hear other processes from now on. It does not wait.
func (t *Topic) Subscribe() *Subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sub.Load() == nil {
		t.sub.Store(t.bus.Subscribe(t.Channel, t.receive, t.catchUp))
	}
	return t.sub.Load()
}

// CutOff reports whether the topic is subscribed, and announcements are not getting through.
func (t *Topic) CutOff() bool {
	sub := t.sub.Load()
	return sub != nil && sub.CutOff()
}

// Subscribers returns about how many processes heard this one's last announcement.
// On a cluster it counts only those of one node.
func (t *Topic) Subscribers() int { return int(t.subscribers.Load()) }

// Hear tells this process's listeners of changes.
func (t *Topic) Hear(announcements ...Announcement) {
	for _, l := range *t.listeners.Load() {
		if l.Changed != nil {
			l.Changed(announcements)
		}
	}
}

// Reset tells this process's listeners that any key may have changed.
func (t *Topic) Reset() {
	for _, l := range *t.listeners.Load() {
		if l.Reset != nil {
			l.Reset()
		}
	}
}

// ResetAll tells every process that any key may have changed.
func (t *Topic) ResetAll(ctx context.Context) error {
	t.Reset()
	conn := t.bus.conn
	return conn.Run(ctx, conn.Publish(t.Channel, t.Channel, resetMessage))
}

// ScriptChannel returns the first argument of a script that includes announce.lua. On
// a cluster each PUBLISH goes to every node, so a script that runs once for each of
// many slots leaves the publishing to Deliver.
func (t *Topic) ScriptChannel(items int) string {
	if t.bus.conn.IsCluster() && items > 4 {
		return ""
	}
	return t.Channel
}

// Deliver takes the announcements out of a step whose script includes announce.lua,
// and tells this process. It returns the step that tells the others, or nil if the
// script has done that.
func (t *Topic) Deliver(step *redisconn.Step) *redisconn.Step {
	var unpublished strings.Builder
	for _, trailer := range step.Trailers {
		message := trailer[1:]
		t.receive(message)
		if trailer[0] == 0 {
			unpublished.WriteString(message[len(keysMessage):])
		} else {
			t.subscribers.Store(int32(trailer[0]) - 1)
		}
	}
	if unpublished.Len() == 0 {
		return nil
	}
	// A cluster client would pick any master, even a dead one. The master of the step's
	// first key has just answered.
	return t.bus.conn.Publish(step.Keys[0], t.Channel, keysMessage+unpublished.String())
}

func (t *Topic) catchUp(ctx context.Context) {
	for _, l := range *t.listeners.Load() {
		if l.CatchUp != nil {
			l.CatchUp(ctx)
		}
	}
	t.Reset()
}

// receive acts on a message. One that it cannot read may be about any key.
func (t *Topic) receive(message string) {
	understood := false
	if records, ok := strings.CutPrefix(message, keysMessage); ok {
		var announcements []Announcement
		announcements, understood = parseKeys(records)
		t.Hear(announcements...)
	} else if body, ok := strings.CutPrefix(message, generationMessage); ok {
		var generation envelope.Generation
		var changes string
		generation, changes, understood = parseGeneration(body)
		for _, l := range *t.listeners.Load() {
			if understood && l.Generation != nil {
				l.Generation(generation, changes)
			}
		}
	} else if message == stateMessage {
		understood = true
		for _, l := range *t.listeners.Load() {
			if l.State != nil {
				l.State()
			}
		}
	}
	if !understood {
		t.Reset()
	}
}
