package gateway_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"
)

func TestAFrozenBackendBehindAnAdaptiveLimit(t *testing.T) {
	runScenarios(t, []scenario{{
		name: "opens the breaker, and so has all its traffic soon after the thaw", only: "nethttp",
		config: `{backends: {db: {timeout: 2s, adaptive: {}, queue: {}, breaker: {}}}, routes: [{match: /a, backend: db}]}`,
		run: func(s *site) {
			var frozen atomic.Bool
			s.handle(func(w http.ResponseWriter, r *http.Request) {
				if frozen.Load() {
					<-r.Context().Done()
					return
				}
				time.Sleep(50 * time.Millisecond)
			})
			load := func(d time.Duration) (all []pending) {
				for range d / (250 * time.Millisecond) {
					all = append(all, s.start("/a"))
					time.Sleep(250 * time.Millisecond)
				}
				return all
			}
			load(10 * time.Second)
			frozen.Store(true)
			load(time.Minute)
			if s.backend().Breaker == "closed" {
				s.Errorf("the breaker is closed after %d timeouts", s.backend().Timeouts)
			}
			frozen.Store(false)
			load(7 * time.Second)
			for _, p := range load(3 * time.Second) {
				p.wait().is(200)
			}
		},
	}})
}
