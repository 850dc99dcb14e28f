package redistest

import (
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
)

const expireEvery = 5 * time.Millisecond

// MiniServer is a miniredis whose keys expire in real time.
type MiniServer struct {
	t     testing.TB
	front *Proxy

	mu   sync.Mutex
	stop func() // nil while killed
}

// Mini starts a server that needs nothing but Go.
func Mini(t testing.TB) *MiniServer {
	t.Helper()
	s := &MiniServer{t: t, front: NewProxy(t, "")}
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// Addr implements Server.
func (s *MiniServer) Addr() string { return s.front.Addr() }

// Freeze implements Server.
func (s *MiniServer) Freeze() { s.front.Hang() }

// Thaw implements Server.
func (s *MiniServer) Thaw() { s.front.release() }

// Kill implements Server.
func (s *MiniServer) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kill()
}

func (s *MiniServer) kill() {
	s.front.Cut()
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}

// Restart implements Server.
func (s *MiniServer) Restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kill()
	// A new instance, because miniredis's own Restart keeps data and scripts.
	mini, err := miniredis.Run()
	if err != nil {
		s.t.Errorf("starting miniredis: %v", err)
		return
	}
	done := make(chan struct{})
	var expiring sync.WaitGroup
	expiring.Go(func() { expireKeys(mini, done) })
	s.stop = func() {
		close(done)
		expiring.Wait()
		// Close alone races with an INFO that is running, so end the connections first.
		mini.CtxCancel()
		mini.Server().Close()
		mini.Close()
	}
	s.front.redirect(mini.Addr())
	s.front.Mend()
}

func expireKeys(mini *miniredis.Miniredis, done <-chan struct{}) {
	ticker := time.NewTicker(expireEvery)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-done:
			return
		case <-ticker.C:
			now := time.Now()
			// A stall must not be charged to keys that were set at its end.
			mini.FastForward(min(now.Sub(last), 5*expireEvery))
			last = now
		}
	}
}
