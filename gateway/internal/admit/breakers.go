package admit

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/snowshed/snowshed/breaker"
)

// maxHosts bounds a backend's breakers, which take about 10 kB each and 5 kB for
// each route. The host that was called longest ago loses its breaker.
const maxHosts = 256

// breakers holds a backend's breaker, or one for each host if a guarded HTTP
// client calls several. As long as it calls one, that host is the backend.
type breakers struct {
	cfg breaker.Config
	log *slog.Logger
	own atomic.Pointer[loggedBreaker]

	mu     sync.Mutex
	byHost map[string]*loggedBreaker
	calls  uint64
}

type loggedBreaker struct {
	*breaker.Breaker
	log      atomic.Pointer[slog.Logger]
	lastCall uint64 // guarded by breakers.mu
}

// newBreakers returns nil for a backend without a breaker.
func newBreakers(cfg Config) (*breakers, error) {
	if cfg.Breaker == nil {
		return nil, nil
	}
	all := &breakers{cfg: *cfg.Breaker, log: cfg.Log, byHost: map[string]*loggedBreaker{}}
	own, err := all.newBreaker()
	all.own.Store(own)
	return all, err
}

func (all *breakers) newBreaker() (b *loggedBreaker, err error) {
	b = &loggedBreaker{}
	b.log.Store(all.log)
	cfg := all.cfg
	cfg.OnChange = func(from, to breaker.State) {
		report := b.log.Load().Info
		if from == breaker.Closed {
			report = b.log.Load().Warn
		}
		report("breaker is " + to.String())
	}
	cfg.OnRest = func(route string, resting bool) {
		if resting {
			b.log.Load().Warn("route is resting: its calls fail while others succeed", "route", route)
		} else {
			b.log.Load().Info("route is no longer resting", "route", route)
		}
	}
	b.Breaker, err = breaker.New(cfg)
	return b, err
}

// of returns the breaker for a call to host, which may be empty.
func (all *breakers) of(host string) *breaker.Breaker {
	if host == "" {
		return all.own.Load().Breaker
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.byHost[host]
	if b == nil {
		b = all.add(strings.Clone(host))
	}
	all.calls++
	b.lastCall = all.calls
	return b.Breaker
}

func (all *breakers) add(host string) *loggedBreaker {
	switch len(all.byHost) {
	case 0:
		all.byHost[host] = all.own.Load()
		return all.own.Load()
	case 1: // the first host keeps its breaker, which is no longer the backend's
		for first, b := range all.byHost {
			b.log.Store(all.log.With("host", clip(first)))
		}
		own, _ := all.newBreaker() // newBreakers has checked the config
		all.own.Store(own)
	case maxHosts:
		delete(all.byHost, all.idlestHost())
	}
	b, _ := all.newBreaker()
	b.log.Store(all.log.With("host", clip(host)))
	all.byHost[host] = b
	return b
}

func (all *breakers) idlestHost() (idlest string) {
	oldest := all.calls
	for host, b := range all.byHost {
		if b.lastCall <= oldest {
			idlest, oldest = host, b.lastCall
		}
	}
	return idlest
}

// status returns the backend's state, and the routes and hosts that rest. With
// several hosts, the backend is open if none of them is closed.
func (all *breakers) status() (state breaker.State, resting []string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	own := all.own.Load()
	state, resting = own.State(), own.Resting()
	if len(all.byHost) < 2 {
		return state, resting
	}
	anyClosed := false
	for host, b := range all.byHost {
		if b.State() == breaker.Closed {
			anyClosed = true
			resting = append(resting, b.Resting()...)
		} else {
			resting = append(resting, clip(host))
		}
	}
	if !anyClosed {
		state = breaker.Open
	}
	slices.Sort(resting)
	return state, slices.Compact(resting)
}
