package notify

import (
	"strings"
	"sync"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// mergePeriod is the least time between two of a process's announcements of
// changes. Redis writes each to every reader, which costs more than the change.
const mergePeriod = 10 * time.Millisecond

// A Merger holds back the announcements that closely follow another, and sends
// them as one. The first after a pause is not delayed. It is safe for concurrent use.
type Merger struct {
	topic *Topic

	mu       sync.Mutex
	lastSent time.Time
	held     strings.Builder // records
	via      string          // a key whose master has just answered
}

// NewMerger returns a merger for a topic.
func NewMerger(t *Topic) *Merger { return &Merger{topic: t} }

// Hold reports whether the announcements of a script that is about to run should
// wait. If so, give the script no channel, and its step to Deliver.
func (m *Merger) Hold() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.held.Len() > 0 || now.Sub(m.lastSent) < mergePeriod {
		return true
	}
	m.lastSent = now
	return false
}

// Deliver tells this process of a step's announcements now, and the others
// within mergePeriod, even if the process is closed meanwhile.
func (m *Merger) Deliver(step *redisconn.Step) {
	records := m.topic.hearOwn(step)
	if records == "" {
		return
	}
	m.mu.Lock()
	first, wait := m.held.Len() == 0, mergePeriod-time.Since(m.lastSent)
	m.held.WriteString(records)
	m.via = step.Keys[0]
	m.mu.Unlock()
	tasks := m.topic.bus.conn.Tasks
	if first && !tasks.Go(func() { background.Sleep(tasks.Context(), wait); m.send() }) {
		m.send()
	}
}

func (m *Merger) send() {
	conn := m.topic.bus.conn
	m.mu.Lock()
	step := conn.Publish(m.via, m.topic.Channel, keysMessage+m.held.String())
	m.held.Reset()
	m.lastSent = time.Now()
	m.mu.Unlock()
	if err := conn.Run(conn.Tasks.CleanupContext(), step); err != nil {
		conn.Log.Warn("could not announce changes; other processes learn of them by their recheck", "channel", m.topic.Channel, "error", err)
	}
}
