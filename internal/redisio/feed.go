package redisio

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/snowshed/snowshed/internal/wait"
)

const (
	resubscribeAfter = 100 * time.Millisecond
	// The pause doubles up to this while subscriptions come to nothing.
	maxResubscribeAfter = 5 * time.Second
)

var errNoEcho = errors.New("the subscription is silent")

// feed keeps a subscription to one master alive, and trusts it only while proofs arrive on it.
//
// On a single server or under Sentinel a proof is the echo of a heartbeat, which
// shows that the subscription is at the master that commands go to, and not at a
// deposed one. A Cluster's masters are called by address, so there a ping is
// enough, and spares the Cluster from passing every echo to every node.
type feed struct {
	bus    *bus
	server *server
	retry  chan struct{} // cuts the pause short

	trustedUntil time.Duration // by Link.now, or 0; guarded by bus.mu
}

func (f *feed) run() {
	defer f.bus.remove(f)
	for pause := resubscribeAfter; ; {
		if !f.server.down.Load() {
			heard, err := f.listen()
			f.bus.lost(f, err)
			if pause = min(2*pause, maxResubscribeAfter); heard {
				pause = resubscribeAfter
			}
		}
		select {
		case <-time.After(pause):
		case <-f.retry:
			pause = resubscribeAfter
		case <-f.server.life.Done():
			return
		}
	}
}

// listen returns when the subscription fails or its proofs stop.
func (f *feed) listen() (heard bool, err error) {
	link := f.bus.link
	channels := []string{f.bus.echo}
	for _, topic := range topics {
		channels = append(channels, link.Channel(topic))
	}
	ctx, stop := context.WithCancel(f.server.life)
	sub := f.server.node.subscribe(ctx, link.patience(), channels)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	helpers.Go(func() {
		<-ctx.Done()
		_ = sub.Close() // only this interrupts a receive
	})
	pings := link.servers.cluster != nil
	if pings {
		helpers.Go(func() { f.ping(ctx, sub) })
	}

	silence := 3*beatEvery + 2*link.timeout
	for deadline := link.now() + silence; link.now() < deadline; {
		received, err := sub.ReceiveTimeout(ctx, max(deadline-link.now(), time.Millisecond))
		if err != nil {
			return heard, err
		}
		var proof string
		switch m := received.(type) {
		case *redis.Subscription:
			// go-redis reconnects without a word, as on a MOVING push. This is the only sign of that gap.
			f.bus.trust(f, 0)
			if m.Count == len(channels) {
				link.beatNow()
			}
		case *redis.Pong:
			proof = m.Payload
		case *redis.Message:
			if m.Channel != f.bus.echo {
				f.bus.deliver(f, m)
			} else if !pings {
				proof = m.Payload
			}
		}
		// Trust counts from the sending: after a pause of this process, old proofs wait in the socket.
		if sent, err := strconv.ParseInt(proof, 10, 64); proof != "" && err == nil {
			heard, deadline = true, link.now()+silence
			f.bus.trust(f, min(time.Duration(sent), link.now())+silence)
		}
	}
	return heard, errNoEcho
}

func (f *feed) ping(ctx context.Context, sub subscription) {
	tick := time.NewTicker(beatEvery)
	defer tick.Stop()
	for sub.Ping(ctx, f.bus.link.proof()) == nil {
		if !wait.For(ctx, tick.C) {
			return
		}
	}
}

// proof is the payload of an echo or a ping that is sent now.
func (l *Link) proof() string { return strconv.FormatInt(int64(l.now()), 10) }
