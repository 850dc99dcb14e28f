package redisio

import (
	"cmp"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/snowshed/snowshed/internal/wait"
)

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
// learnt in an earlier epoch needs checking. It reads the clock, so that the
// first call after a long pause of the process already sees the change.
func (l *Link) Epoch() uint64 { return l.bus.epochAt(l.now()) }

// EpochAt is Epoch for a caller that has just read the clock, and spares a second reading.
func (l *Link) EpochAt(now time.Time) uint64 { return l.bus.epochAt(now.Sub(l.started)) }

type subscriber struct {
	channel string
	hear    func(string)
}

// bus delivers broadcasts, and knows when some may have been missed.
//
// It has a feed from every master. A Cluster passes a broadcast between its nodes
// once, and loses it if their connection is being reset, so only the master
// that it was published on is sure to have it.
type bus struct {
	link  *Link
	echo  string
	epoch atomic.Uint64
	// trustedUntil is the earliest of the feeds', or 0 while broadcasts may be missed. Written under mu.
	trustedUntil atomic.Int64
	firstHeard   chan struct{}
	heardOnce    sync.Once

	mu          sync.Mutex
	feeds       map[*server]*feed
	subscribers []*subscriber // replaced, never changed
	warned      bool
	// Redis's words, while it refuses to subscribe or to publish.
	subscribeRefusal, publishRefusal string

	delivering sync.Mutex // lets subscribers hear one message at a time
	repeats    repeats
}

func newBus(l *Link) *bus {
	return &bus{
		link: l, echo: l.Key("echo:" + l.id), firstHeard: make(chan struct{}),
		feeds: map[*server]*feed{}, repeats: repeats{seed: maphash.MakeSeed()},
	}
}

func (b *bus) epochAt(now time.Duration) uint64 {
	if until := b.trustedUntil.Load(); until != 0 && int64(now) > until {
		b.mu.Lock()
		b.review()
		b.mu.Unlock()
	}
	return b.epoch.Load()
}

func (b *bus) hearing() bool { return b.trustedUntil.Load() >= max(int64(b.link.now()), 1) }

func (b *bus) refusal() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return cmp.Or(b.subscribeRefusal, b.publishRefusal)
}

// follow starts a feed from each server that has none. Only the heartbeat calls it.
func (b *bus) follow(servers []*server) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range servers {
		if b.feeds[s] == nil {
			b.feeds[s] = &feed{bus: b, server: s, retry: make(chan struct{}, 1)}
			b.link.feeds.Go(b.feeds[s].run)
		}
	}
	b.review()
}

func (b *bus) remove(f *feed) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.feeds, f.server)
	b.review()
}

func (b *bus) serverCameBack(s *server) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f := b.feeds[s]; f != nil {
		wait.Wake(f.retry)
	}
}

// trust notes until when f can be trusted, or with 0, that it has had a gap.
func (b *bus) trust(f *feed, until time.Duration) {
	b.mu.Lock()
	if (f.trustedUntil == 0) != (until == 0) {
		b.epoch.Add(1)
	}
	f.trustedUntil = until
	b.review()
	recovered := b.warned && until != 0 && b.trustedUntil.Load() != 0
	if recovered {
		b.warned, b.subscribeRefusal = false, ""
	}
	b.mu.Unlock()
	if recovered {
		b.link.log.Info("the fleet's broadcasts are arriving again")
	}
}

// review brings trustedUntil up to date, and starts an epoch if trust has
// ended or begun. A master that is down is not waited for. It needs b.mu.
func (b *bus) review() {
	var until time.Duration
	counted := false
	for s, f := range b.feeds {
		if (f.trustedUntil != 0 || !s.down.Load()) && (!counted || f.trustedUntil < until) {
			until, counted = f.trustedUntil, true
		}
	}
	now, before := b.link.now(), time.Duration(b.trustedUntil.Load())
	if until < now || b.publishRefusal != "" {
		until = 0
	}
	if (before == 0) != (until == 0) || before != 0 && before < now {
		b.epoch.Add(1)
	}
	b.trustedUntil.Store(int64(until))
	if until != 0 {
		b.heardOnce.Do(func() { close(b.firstHeard) })
	}
}

func (b *bus) lost(f *feed, cause error) {
	b.trust(f, 0)
	if f.server.life.Err() != nil {
		return
	}
	if isReply(cause) {
		b.mu.Lock()
		b.subscribeRefusal = wordsOf(cause)
		b.mu.Unlock()
	}
	b.warn(cause)
}

// published takes Redis's words against a heartbeat's PUBLISH, or "" if it had none.
// The others use the same rules as we do, so they cannot broadcast either.
func (b *bus) published(refusal string) {
	b.mu.Lock()
	if b.publishRefusal != "" && refusal == "" {
		for _, f := range b.feeds {
			wait.Wake(f.retry)
		}
	}
	again := b.publishRefusal != "" && refusal != ""
	b.publishRefusal = refusal
	b.mu.Unlock()
	if again { // by now a refused SUBSCRIBE, which says more, has been logged
		b.warn(errors.New(refusal))
	}
}

// warn logs once for each spell without broadcasts.
func (b *bus) warn(cause error) {
	b.mu.Lock()
	first := !b.warned
	b.warned = true
	b.mu.Unlock()
	if first {
		b.link.log.Warn("the fleet's broadcasts are not arriving", "cause", wordsOf(cause))
	}
}

func (b *bus) deliver(from *feed, m *redis.Message) {
	b.mu.Lock()
	subscribers, feeds := b.subscribers, len(b.feeds)
	b.mu.Unlock()

	b.delivering.Lock()
	defer b.delivering.Unlock()
	if feeds > 1 && !b.repeats.isNew(from, m, feeds, b.link.now()) {
		return
	}
	for _, s := range subscribers {
		if s.channel == m.Channel {
			s.hear(m.Payload)
		}
	}
}
