package redisio

import (
	"context"
	"sync/atomic"
	"time"
)

// server is one Redis master. Small calls, bulk and heartbeats each have a lane
// to it, so that none waits behind another.
type server struct {
	link     *Link
	node     node
	probeKey string // a key that lies on this server
	health
	inspector inspector

	small, bulk, beats lane
	// When the server last replied at all, last replied within the timeout, and
	// was last pinged, by Link.now.
	replied, repliedInTime, pinged atomic.Int64
	apartUntil                     atomic.Int64 // parts are not merged before this

	life context.Context // ends when it is no longer a master, or with the link
	stop context.CancelFunc
}

func newServer(life context.Context, l *Link, node node, probeKey string) *server {
	s := &server{link: l, node: node, probeKey: probeKey}
	s.life, s.stop = context.WithCancel(life)
	quick := node.pipe(l.patience())
	s.small = lane{server: s, pipe: quick, eager: 2, maxSenders: 8}
	s.beats = lane{server: s, pipe: quick, eager: 1, maxSenders: 4}
	s.bulk = lane{server: s, pipe: node.pipe(l.timeout + bulkAllowance), eager: 2, maxSenders: 2}
	return s
}

func (s *server) addr() string { return s.node.addr() }

// ping asks for a sign of life, unless that was just done. Any reply is one.
func (s *server) ping() {
	now, last := s.link.now(), s.pinged.Load()
	if now-time.Duration(last) < s.link.timeout/4 || !s.pinged.CompareAndSwap(last, int64(now)) {
		return
	}
	t := newTrip(s.link, 1)
	t.calls[0].prepare(t, s, Command{Args: []any{"ping"}, purpose: inspection})
	t.start()
}

func (s *server) close() {
	s.stop()
	s.down.Store(true)
	for _, ln := range []*lane{&s.small, &s.bulk, &s.beats} {
		ln.close()
	}
}
