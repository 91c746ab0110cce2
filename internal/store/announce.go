package store

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/pkg/envelope"
)

// An announcement starts with its kind. One of keys goes on, for each key,
// with the version (8 bytes), the id's length (2 bytes) and the id.
const (
	keysMessage       = "k"
	generationMessage = "g"
)

// Listener hears of a dataset's changes. Its functions must not block.
type Listener struct {
	// Changed says that an id is now at a version. For this store's own changes
	// it is called before they return, and again when Redis echoes them.
	Changed func(id string, version envelope.Time)
	// Reset says that any id may have changed.
	Reset func()
}

type notice struct {
	id      string
	version envelope.Time
}

// Listen adds a listener, and keeps the dataset's state polled from now on. It
// waits until the subscription stands or has failed once, at most callTimeout.
func (d *Dataset) Listen(l Listener) {
	d.mu.Lock()
	listeners := append(slices.Clone(*d.listeners.Load()), l)
	d.listeners.Store(&listeners)
	d.mu.Unlock()
	if len(listeners) == 1 {
		d.cutOff.Store(true)
		d.s.follow(d)
		d.s.Go(func() { background.Repeat(d.s.ctx, Heartbeat, d.beat) })
	}
	select {
	case <-d.subscribed:
	case <-d.s.ctx.Done():
	case <-time.After(callTimeout):
	}
}

func (d *Dataset) beat() {
	if _, err := d.Poll(d.s.ctx); err == nil {
		d.settleAll()
	}
	d.routes.prune(d.s.Now())
}

// CutOff reports whether announcements are not getting through.
func (d *Dataset) CutOff() bool { return d.cutOff.Load() }

// Hear tells this process that an id is at a version.
func (d *Dataset) Hear(id string, version envelope.Time) {
	if route := d.routes.find(id); route != nil {
		route.Hear(version)
	}
	for _, l := range *d.listeners.Load() {
		l.Changed(id, version)
	}
}

func (d *Dataset) reset() {
	d.routes.clear()
	for _, l := range *d.listeners.Load() {
		l.Reset()
	}
}

// announce tells this process, then all others.
func (d *Dataset) announce(ctx context.Context, notices []notice) error {
	for _, n := range notices {
		d.Hear(n.id, n.version)
	}
	for chunk := range slices.Chunk(notices, maxItems) {
		message := []byte(keysMessage)
		for _, n := range chunk {
			message = binary.BigEndian.AppendUint64(message, uint64(n.version))
			message = binary.BigEndian.AppendUint16(message, uint16(len(n.id)))
			message = append(message, n.id...)
		}
		if err := d.broadcast(ctx, d.Key(chunk[0].id), string(message)); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dataset) broadcast(ctx context.Context, via, message string) error {
	_, err := d.s.eval(ctx, d.s.scripts.broadcast, []string{via}, d.channel(), message)
	return err
}

// receive acts on an announcement. One that it cannot read may be about any id.
func (d *Dataset) receive(message string) {
	switch {
	case len(message) == 5 && message[:1] == generationMessage:
		d.doubtGeneration(read32(message[1:]))
		return
	case len(message) > 0 && message[:1] == keysMessage:
		for message = message[1:]; len(message) >= 10; {
			end := 10 + int(binary.BigEndian.Uint16([]byte(message[8:10])))
			if end > len(message) {
				break
			}
			d.Hear(message[10:end], readTime(message))
			message = message[end:]
		}
	}
	if message != "" {
		d.reset()
	}
}
