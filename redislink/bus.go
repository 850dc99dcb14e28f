package redislink

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const resubscribeAfter = 100 * time.Millisecond

var topics = []string{"tags", "controls"}

// Channel is the Pub/Sub channel of a topic: "tags" or "controls".
func (l *Link) Channel(topic string) string { return l.Key("bus:" + topic) }

// Subscribe calls hear with every message on the topic's Channel, this
// instance's own included, until cancel is called. Messages are lost while
// Redis is away: see Epoch. A slow hear delays all others.
func (l *Link) Subscribe(topic string, hear func(payload string)) (cancel func()) {
	b, sub := l.bus, &subscriber{channel: l.Channel(topic), hear: hear}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.subscribers = append(slices.Clone(b.subscribers), sub)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.subscribers = slices.DeleteFunc(slices.Clone(b.subscribers), func(s *subscriber) bool { return s == sub })
	}
}

// Epoch changes whenever this instance may have missed a broadcast. What was
// learnt in an earlier epoch needs checking.
func (l *Link) Epoch() uint64 { return l.bus.epoch.Load() }

type subscriber struct {
	channel string
	hear    func(string)
}

// bus keeps one subscription alive. It trusts it only while this instance's
// heartbeats echo on it, which proves more than a ping would: that it is
// attached to the master that commands go to, and not to a deposed one.
type bus struct {
	link       *Link
	echo       string
	epoch      atomic.Uint64
	hearing    atomic.Bool
	firstHeard chan struct{}
	heardOnce  sync.Once
	warned     bool // only listen uses it

	mu          sync.Mutex
	subscribers []*subscriber // replaced, never changed
}

func newBus(l *Link) *bus {
	return &bus{link: l, echo: l.Key("echo:" + l.id), firstHeard: make(chan struct{})}
}

func (b *bus) listen() {
	for {
		up := slices.DeleteFunc(b.link.servers.all(), func(s *server) bool { return s.down.Load() })
		if len(up) > 0 {
			b.warn(b.listenTo(up[rand.IntN(len(up))]))
		}
		if b.hearing.Swap(false) {
			b.epoch.Add(1)
		}
		select {
		case <-time.After(resubscribeAfter):
		case <-b.link.life.Done():
			return
		}
	}
}

// warn logs once for each spell without broadcasts.
func (b *bus) warn(cause error) {
	if !b.warned && b.link.life.Err() == nil {
		b.warned = true
		b.link.log.Warn("the fleet's broadcasts are not arriving", "cause", cause)
	}
}

// listenTo returns when the subscription fails or its echoes stop.
func (b *bus) listenTo(s *server) error {
	ctx := b.link.life
	channels := []string{b.echo}
	for _, topic := range topics {
		channels = append(channels, b.link.Channel(topic))
	}
	sub := s.client.Subscribe(ctx, channels...)
	hangUp := func() { _ = sub.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)() // only Close interrupts a receive

	silence := 3*beatEvery + 2*b.link.timeout
	for deadline := time.Now().Add(silence); time.Now().Before(deadline); {
		received, err := sub.ReceiveTimeout(ctx, max(time.Until(deadline), time.Millisecond))
		if err != nil {
			return err
		}
		switch m := received.(type) {
		case *redis.Subscription:
			if m.Count == len(channels) {
				b.link.beatNow()
			}
		case *redis.Message:
			if m.Channel == b.echo {
				deadline = time.Now().Add(silence)
				b.heardEcho()
			} else {
				b.deliver(m)
			}
		}
	}
	return errTimeout
}

func (b *bus) heardEcho() {
	if b.warned {
		b.warned = false
		b.link.log.Info("the fleet's broadcasts are arriving again")
	}
	if !b.hearing.Swap(true) {
		b.epoch.Add(1)
		b.heardOnce.Do(func() { close(b.firstHeard) })
	}
}

func (b *bus) deliver(m *redis.Message) {
	b.mu.Lock()
	subscribers := b.subscribers
	b.mu.Unlock()
	for _, s := range subscribers {
		if s.channel == m.Channel {
			s.hear(m.Payload)
		}
	}
}
