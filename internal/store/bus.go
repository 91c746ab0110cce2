package store

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
)

// The client's own health check never waits for an answer, so the bus has one.
const (
	pingPeriod     = 750 * time.Millisecond
	silenceLimit   = 2500 * time.Millisecond
	reconnectPause = 200 * time.Millisecond
)

// bus is the store's one subscription, with a channel for each dataset that has listeners.
type bus struct {
	added chan struct{}

	mu       sync.Mutex
	channels map[string]*Dataset
}

func (s *Store) follow(d *Dataset) {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	if s.bus.channels == nil {
		s.bus.channels = map[string]*Dataset{}
		s.Go(s.keepSubscribed)
	}
	s.bus.channels[d.channel()] = d
	select {
	case s.bus.added <- struct{}{}:
	default:
	}
}

func (b *bus) followed() map[string]*Dataset {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.channels)
}

func (b *bus) dataset(channel string) *Dataset {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.channels[channel]
}

func (s *Store) keepSubscribed() {
	for {
		err := s.subscribe()
		if s.ctx.Err() != nil {
			return
		}
		s.log.Warn("cut off from Redis; serving the local cache as stale", "error", err)
		for _, d := range s.bus.followed() {
			d.setCutOff(true)
		}
		if !background.Sleep(s.ctx, reconnectPause) {
			return
		}
	}
}

func (d *Dataset) setCutOff(cutOff bool) {
	d.cutOff.Store(cutOff)
	select {
	case <-d.subscribed:
	default:
		close(d.subscribed)
	}
}

// subscribe delivers announcements until the connection fails or falls silent.
// All that can block on a frozen server happens in other goroutines.
func (s *Store) subscribe() error {
	ctx, stop := context.WithCancelCause(s.ctx)
	defer stop(nil)
	events := make(chan any) // go-redis's messages, subscriptions and pongs
	go func() { stop(s.converse(ctx, stop, events)) }()

	silence := time.NewTimer(silenceLimit)
	defer silence.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-silence.C:
			return errors.New("the subscription fell silent")
		case event := <-events:
			s.deliver(ctx, event)
			silence.Reset(silenceLimit)
		}
	}
}

func (s *Store) deliver(ctx context.Context, event any) {
	switch event := event.(type) {
	case *redis.Message:
		if d := s.bus.dataset(event.Channel); d != nil {
			d.receive(event.Payload)
		}
	case *redis.Subscription:
		if d := s.bus.dataset(event.Channel); d != nil {
			// Anything may have been missed, a new generation included.
			_, _ = d.Poll(ctx)
			d.reset()
			d.setCutOff(false)
		}
	}
}

// converse subscribes and pings, and passes on what the server says.
func (s *Store) converse(ctx context.Context, stop context.CancelCauseFunc, events chan<- any) error {
	pubsub := s.rdb.Subscribe(ctx)
	defer pubsub.Close()
	// Connecting before there is a channel picks any node of a cluster.
	if err := pubsub.Ping(ctx); err != nil {
		return err
	}
	go func() {
		for ctx.Err() == nil {
			event, err := pubsub.Receive(ctx)
			if err != nil {
				stop(err)
				return
			}
			select {
			case events <- event:
			case <-ctx.Done():
			}
		}
	}()

	ping := time.NewTicker(pingPeriod)
	defer ping.Stop()
	subscribed := map[string]bool{}
	for {
		for channel := range s.bus.followed() {
			if !subscribed[channel] {
				subscribed[channel] = true
				if err := pubsub.Subscribe(ctx, channel); err != nil {
					return err
				}
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.bus.added:
		case <-ping.C:
			if err := pubsub.Ping(ctx); err != nil {
				return err
			}
		}
	}
}
