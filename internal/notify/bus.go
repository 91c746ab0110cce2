// Package notify carries messages between processes over Redis pub/sub. They
// are only hints: Redis can drop one without a sign, so every listener also has
// a slow poll behind it.
package notify

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/everwarm/everwarm/internal/background"
	"github.com/everwarm/everwarm/internal/redisconn"
)

// go-redis's own health check never waits for an answer, so the bus sends its own pings.
const (
	pingPeriod     = 750 * time.Millisecond
	silenceLimit   = 2500 * time.Millisecond
	reconnectPause = 200 * time.Millisecond
)

// Bus is a process's one pub/sub connection. It is safe for concurrent use.
type Bus struct {
	conn  *redisconn.Conn
	added chan struct{}

	mu      sync.Mutex
	subs    map[string]*Subscription // by channel
	unsent  []string                 // channels that the connection has not asked for
	failing bool                     // the last connection failed, and no other has answered yet
}

// NewBus returns a bus that connects at its first subscription.
func NewBus(conn *redisconn.Conn) *Bus { return &Bus{conn: conn, added: make(chan struct{}, 1)} }

// Subscribe has receive called with each message of a channel; it must not
// block. If catchUp is not nil, it is called each time the subscription is
// made, to make up for the messages that were missed.
func (b *Bus) Subscribe(channel string, receive func(message string), catchUp func(context.Context)) *Subscription {
	sub := &Subscription{receive: receive, catchUp: catchUp, tried: make(chan struct{})}
	sub.cutOff.Store(true)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subs == nil {
		b.subs = map[string]*Subscription{}
		b.conn.Tasks.Go(b.stayConnected)
	}
	if b.failing {
		sub.setCutOff(true)
	}
	b.subs[channel], b.unsent = sub, append(b.unsent, channel)
	select {
	case b.added <- struct{}{}:
	default:
	}
	return sub
}

func (b *Bus) stayConnected() {
	for ctx := b.conn.Tasks.Context(); ; {
		err := b.connect(ctx)
		if ctx.Err() != nil {
			return
		}
		b.conn.Log.Warn("cut off from Redis; serving the local cache as stale", "error", err)
		b.mu.Lock()
		for _, sub := range b.subs {
			sub.setCutOff(true)
		}
		b.failing, b.unsent = true, slices.Collect(maps.Keys(b.subs))
		b.mu.Unlock()
		if !background.Sleep(ctx, reconnectPause) {
			return
		}
	}
}

// connect delivers messages until the connection fails or falls silent. All
// that can block on a frozen server happens in other goroutines.
func (b *Bus) connect(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	silence := time.AfterFunc(silenceLimit, func() { stop(errors.New("the subscription fell silent")) })
	defer silence.Stop()
	go func() {
		pubsub := b.conn.Client.Subscribe(ctx)
		defer pubsub.Close()
		// Connecting before there is a channel picks any node of a cluster.
		if err := pubsub.Ping(ctx); err != nil {
			stop(err)
			return
		}
		go func() { stop(b.receive(ctx, pubsub, silence)) }()
		stop(b.send(ctx, pubsub))
	}()
	<-ctx.Done()
	return context.Cause(ctx)
}

// send subscribes to new channels, and pings.
func (b *Bus) send(ctx context.Context, pubsub *redis.PubSub) error {
	ping := time.NewTicker(pingPeriod)
	defer ping.Stop()
	for {
		var channels []string
		b.mu.Lock()
		if ctx.Err() == nil {
			channels, b.unsent = b.unsent, nil
		}
		b.mu.Unlock()
		if len(channels) > 0 {
			if err := pubsub.Subscribe(ctx, channels...); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-b.added:
		case <-ping.C:
			if err := pubsub.Ping(ctx); err != nil {
				return err
			}
		}
	}
}

func (b *Bus) receive(ctx context.Context, pubsub *redis.PubSub, silence *time.Timer) error {
	for {
		event, err := pubsub.Receive(ctx)
		if err != nil || ctx.Err() != nil {
			return err
		}
		silence.Reset(silenceLimit)
		switch event := event.(type) {
		case *redis.Message:
			if sub := b.find(event.Channel); sub != nil {
				sub.receive(event.Payload)
			}
		case *redis.Subscription:
			if sub := b.find(event.Channel); sub != nil {
				b.conn.Tasks.Go(func() { b.resume(ctx, sub) })
			}
		}
	}
}

func (b *Bus) find(channel string) *Subscription {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.subs[channel]
}

// resume catches up on what a subscription has missed and marks it as connected,
// unless its connection has failed again.
func (b *Bus) resume(connection context.Context, sub *Subscription) {
	if sub.catchUp != nil {
		sub.catchUp(connection)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if connection.Err() == nil {
		b.failing = false
		sub.setCutOff(false)
	}
}
