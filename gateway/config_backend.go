package gateway

import (
	"cmp"
	"net/url"
	"strings"
	"time"

	"github.com/snowshed/snowshed/breaker"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/internal/defaults"
	"github.com/snowshed/snowshed/limiter"
)

// Backend protects one thing that can be overloaded, usually a database.
type Backend struct {
	// URL is where "snowshed serve" sends requests, as http://host:port.
	URL string `yaml:"url" show:"origin"`
	// KeepAlive is how long "snowshed serve" keeps an idle connection to URL. It
	// must be shorter than the backend does. Default 1s.
	KeepAlive time.Duration `yaml:"keep_alive"`
	// Health is a path to GET that answers 2xx while the backend works, such as /healthz. It is the
	// breaker's probe, and deferred writes wait for it. In an application it needs Gateway.Replay. Default: none.
	Health string `yaml:"health"`
	// Timeout bounds one whole response. Default 10s, or up to a minute for a read that
	// is not to be cached, such as a long poll, while the backend's other calls succeed.
	Timeout time.Duration `yaml:"timeout"`
	// Rate bounds the calls of the whole fleet. Default: unlimited.
	Rate limiter.Rate `yaml:"rate"`
	// Burst is how many calls Rate lets through at once. Default: its count.
	Burst int `yaml:"burst"`
	// Concurrency bounds this instance's calls in flight. Default: unlimited.
	Concurrency int `yaml:"concurrency"`
	// Adaptive finds the concurrency at which the backend does most work and is
	// still quick. Concurrency is then its ceiling. Default: off.
	Adaptive *Adaptive `yaml:"adaptive"`
	// Queue lets the excess over Rate and Concurrency wait. Default: it is refused.
	Queue *Queue `yaml:"queue"`
	// Breaker stops calling a backend that fails. Default: off.
	Breaker *Breaker `yaml:"breaker"`
	// ReplicaLag is how long after an invalidation it fires again. Default: never.
	ReplicaLag time.Duration `yaml:"replica_lag" zero:"ok"`

	// Failed reports whether an answer counts against the breaker; err is what
	// the handler returned, if anything. Default: a 5xx does. Panics, timeouts
	// and slow calls always do.
	Failed func(status int, err error) bool `yaml:"-"`

	// untimed says that Timeout is the default, once that has been filled in.
	untimed bool
}

// Queue bounds the line in front of a backend.
type Queue struct {
	// Size is how many requests may wait. Default 256.
	Size int `yaml:"size"`
	// Wait is how long one may wait. Default 500ms.
	Wait time.Duration `yaml:"wait"`
	// FairBy is the key among whose values the backend is shared fairly: any key
	// of a limit, or global for no fairness. Default identity, or else the address.
	FairBy string `yaml:"fair_by"`
}

const defaultFairBy = "identity"

// Adaptive has no settings.
type Adaptive struct{}

// Breaker says when a backend is given a rest.
type Breaker struct {
	// FailureRatio is the share of failed calls that opens the breaker. Default 0.5.
	FailureRatio float64 `yaml:"failure_ratio"`
	// MinRequests is how many calls Window must hold first. Default 20.
	MinRequests int `yaml:"min_requests"`
	// Window is how far back calls are counted. Default 10s.
	Window time.Duration `yaml:"window"`
	// OpenFor is how long the breaker stays open before it probes. Default 5s.
	OpenFor time.Duration `yaml:"open_for"`
	// Slow makes a call that takes longer a failure. Default: off.
	Slow time.Duration `yaml:"slow" zero:"ok"`
	// Probes is how many trial calls must succeed to close it. Default 1.
	Probes int `yaml:"probes"`
}

func (r *resolver) backend(at resolve.Field, b Backend) Backend {
	b.URL = r.BackendURL(at.Key("url"), b.URL)
	b.KeepAlive = r.Duration(at.Key("keep_alive"), b.KeepAlive, 0)
	b.Health = r.backendPath(at.Key("health"), b.Health)
	b.untimed = b.Timeout == 0 || b.untimed && b.Timeout == defaultTimeout
	b.Timeout = r.Duration(at.Key("timeout"), b.Timeout, defaultTimeout)
	failures := r.Failures
	hasRate := r.Rate(at.Key("rate"), b.Rate)
	if b.Burst > 0 && !hasRate {
		r.Fail(at.Key("burst"), "has no effect without a rate; add one such as 500/s, or remove burst")
	}
	b.Burst = r.Count(at.Key("burst"), b.Burst, b.Rate.Count)
	r.Bucket(at, limiter.Limit{Rate: b.Rate, Burst: b.Burst}, failures)
	if b.Queue != nil && !hasRate && b.Concurrency == 0 && b.Adaptive == nil && !r.Unread(at.Key("adaptive")) && !r.Unread(at.Key("concurrency")) {
		r.Fail(at.Key("queue"), "has nothing to wait for; give the backend a concurrency or a rate, or adaptive: {}")
	}
	b.Concurrency = r.Count(at.Key("concurrency"), b.Concurrency, 0)
	b.Queue = resolve.Optional(b.Queue, func(q Queue) Queue { return r.queue(at.Key("queue"), q) })
	b.Breaker = resolve.Optional(b.Breaker, func(br Breaker) Breaker { return r.breaker(at.Key("breaker"), br) })
	b.ReplicaLag = r.Duration(at.Key("replica_lag"), b.ReplicaLag, 0)
	return b
}

func (r *resolver) backendPath(at resolve.Field, path string) string {
	path = strings.TrimSpace(path)
	if _, err := url.ParseRequestURI(path); path != "" && (err != nil || path[0] != '/' || strings.HasPrefix(path, "//") || strings.ContainsAny(path, " #")) {
		r.Fail(at, "must be a path on the backend, such as /healthz or /me")
	}
	return path
}

func (r *resolver) queue(at resolve.Field, q Queue) Queue {
	q.Size = r.Count(at.Key("size"), q.Size, 256)
	q.Wait = r.Duration(at.Key("wait"), q.Wait, defaults.QueueWait)
	q.FairBy = strings.TrimSpace(q.FairBy)
	if q.FairBy != "" {
		q.FairBy = r.Selector(at.Key("fair_by"), q.FairBy, resolve.Template{}, resolve.Keys...)
	}
	return q
}

func (r *resolver) breaker(at resolve.Field, b Breaker) Breaker {
	usual := breaker.Config{}.WithDefaults()
	b.FailureRatio = cmp.Or(b.FailureRatio, usual.FailureRatio)
	if valid := b.FailureRatio > 0 && b.FailureRatio <= 1; !valid {
		r.Fail(at.Key("failure_ratio"), "must be above 0 and at most 1, such as 0.5")
	}
	b.MinRequests = r.Count(at.Key("min_requests"), b.MinRequests, usual.MinRequests)
	b.Window = r.Duration(at.Key("window"), b.Window, usual.Window)
	b.OpenFor = r.Duration(at.Key("open_for"), b.OpenFor, usual.OpenFor)
	b.Slow = r.Duration(at.Key("slow"), b.Slow, 0)
	b.Probes = r.Count(at.Key("probes"), b.Probes, usual.Probes)
	return b
}

const defaultTimeout, longestRead = 10 * time.Second, time.Minute
