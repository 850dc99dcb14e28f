package redisio

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	failuresToGoDown = 3
	// Heartbeats count apart, or the reads that a read-only Redis still
	// answers would keep it up.
	missedBeatsToGoDown = 2
	// A server that goes down this soon after it came back has relapsed.
	relapseWithin = 30 * time.Second
	maxRelapses   = 3
)

// health is whether a server is called. Any run of failures takes it down,
// and only heartbeats, which write, bring it back.
type health struct {
	down     atomic.Bool
	failures atomic.Int32
	// movedKey is a key for which a server that was given as a single one sent us elsewhere.
	movedKey atomic.Pointer[string]

	mu          sync.Mutex
	missedBeats int
	goodBeats   int // in a row, while it is down
	quickBeats  int // those of them that came within half of the timeout
	relapses    int
	cameBack    time.Time
	refusal     string // Redis's words, if they are why it is down
}

func (s *server) succeeded() {
	if s.failures.Load() != 0 {
		s.failures.Store(0)
	}
}

func (s *server) heartbeatSucceeded(took time.Duration) {
	s.succeeded()
	if s.comesBack(took) {
		s.link.bus.serverCameBack(s)
		s.link.log.Info("redis is back", "server", s.addr())
	}
}

// comesBack counts a good heartbeat. One that is quick is enough, but a server
// that barely meets the timeout would soon go down again. It must answer for
// 1s, and four times as long after each relapse.
func (s *server) comesBack(took time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.missedBeats = 0
	if !s.down.Load() || s.movedKey.Load() != nil || s.life.Err() != nil {
		return false
	}
	s.goodBeats++
	if took <= s.link.timeout/2 {
		s.quickBeats++
	}
	if s.quickBeats <= s.relapses && time.Duration(s.goodBeats)*beatEvery < time.Second<<(2*s.relapses) {
		return false
	}
	s.cameBack, s.refusal = time.Now(), ""
	s.link.bus.epoch.Add(1)
	s.down.Store(false)
	return true
}

func (s *server) failed(isHeartbeat bool, cause error) {
	tooMany := s.failures.Add(1) >= failuresToGoDown
	if isHeartbeat {
		s.mu.Lock()
		s.missedBeats++
		s.goodBeats, s.quickBeats = 0, 0
		tooMany = tooMany || s.missedBeats >= missedBeatsToGoDown
		s.mu.Unlock()
	}
	if tooMany {
		s.goDown(cause)
	}
}

func (s *server) goDown(cause error) {
	wasUp, newWords := s.markDown(cause)
	switch {
	case wasUp:
		s.link.log.Warn("redis is unavailable; carrying on without it", "server", s.addr(), "cause", wordsOf(cause))
		s.link.beatNow()
	case newWords:
		s.link.log.Warn("redis answers, but refuses to work", "server", s.addr(), "cause", wordsOf(cause))
	}
}

// markDown reports whether the server was up, and whether cause is its first refusal since.
func (s *server) markDown(cause error) (wasUp, newWords bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.refusal != "" && s.movedKey.Load() != nil: // keep the advice
	case isReply(cause):
		newWords, s.refusal = s.refusal == "", wordsOf(cause)
	case !errors.Is(cause, errTimeout):
		s.refusal = ""
	}
	if s.down.Swap(true) {
		return false, newWords
	}
	s.goodBeats, s.quickBeats = 0, 0
	s.relapses = min(s.relapses+1, maxRelapses)
	if time.Since(s.cameBack) > relapseWithin {
		s.relapses = 0
	}
	return true, newWords
}

func (s *server) whyDown() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusal
}

// provedToBeACluster keeps the server down until it serves key. Some keys would
// work, and the rest fail, if it were used.
func (s *server) provedToBeACluster(key string, moved error) {
	if s.movedKey.CompareAndSwap(nil, &key) {
		s.mu.Lock()
		s.refusal = ""
		s.mu.Unlock()
		s.goDown(fmt.Errorf("%w: this server is part of a Redis Cluster; name it under cluster: and not url:, or pass a *redis.ClusterClient", moved))
	}
}
