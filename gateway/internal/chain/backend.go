package chain

import (
	"net/url"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/health"
)

// Backend is a backend of the config made ready to run.
type Backend struct {
	Name string
	// URL is where the proxy finds it, and Health a path to GET there. Either may be missing.
	URL    *url.URL
	Health string
	// OpenFor is its breaker's.
	Timeout, OpenFor time.Duration
	Concurrency      int
	FairBy           client.Selector
	Load             *admit.Load
	// Calls that are not enforced have gates of their own, so as not to use up the real ones.
	Enforced, Shadow Gates

	monitor *health.Monitor // set by Use
}

// Gates are a backend's breaker, rate and slots.
type Gates struct {
	*admit.Backend
	Rate *charge.Limit // nil if there is none
	// Guards admits the calls that belong to no route.
	Guards *admit.Route
}

// backend returns that of the config in force, or nil.
func (e *Engine) backend(name string) *Backend { return e.Policy.Load().Backends[name] }

// address works on nil.
func (b *Backend) address() *url.URL {
	if b == nil {
		return nil
	}
	return b.URL
}

// hasPath works on nil.
func (b *Backend) hasPath() bool { return b != nil && b.Health != "" }

// awaitsProbe works on nil.
func (b *Backend) awaitsProbe() bool { return b != nil && b.monitor.AwaitsProbe() }
