package httpcache

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// retainFor keeps a stale response that has a validator, so that a 304 can renew it.
const retainFor = 10 * time.Minute

// basis says where a copy's freshness came from.
type basis byte

const (
	statedFreshness basis = iota
	routeTTL
	routeNegativeTTL
)

// life is the route's own for a value of the given basis.
func (l Lifetime) life(b basis) store.Life {
	ttl := l.ttl(b)
	fresh := ttl + time.Duration(rand.Float64()*l.Jitter*float64(ttl))
	if b == routeNegativeTTL {
		return store.Life{Fresh: fresh}
	}
	return store.Life{
		Fresh:           fresh,
		WhileRefreshing: min(l.StaleWhileRevalidate, maxLife),
		IfError:         min(l.StaleIfError, maxLife),
		SlideUpTo:       min(l.SlideUpTo, maxLife),
	}
}

func (l Lifetime) ttl(b basis) time.Duration {
	if b == routeNegativeTTL {
		return min(l.NegativeTTL, maxLife)
	}
	return min(l.TTL, maxLife)
}

// oldestFresh is the age past which l would call no copy fresh. It lets a
// lowered TTL apply to the copies that are stored already.
func (l Lifetime) oldestFresh(b basis) time.Duration {
	longest := l.ttl(b) + time.Duration(l.Jitter*float64(l.ttl(b)))
	if b == routeTTL {
		return max(longest, min(l.SlideUpTo, maxLife))
	}
	return longest
}

// storage says for how long a response is stored.
type storage struct {
	life  store.Life
	basis basis
	age   time.Duration
}

// directives are those of a response that this cache obeys.
func (p *Policy) directives(h http.Header) rfc9111.Directives {
	if p.CDNCacheControl || p.TTL == 0 {
		if d, ok := rfc9111.ParseTargeted(h); ok {
			return d
		}
	}
	return rfc9111.ParseDirectives(h)
}

// storageFor decides from its header whether a response is stored.
func (v *lookup) storageFor(status int, h http.Header, requested time.Time) (t storage, ok bool) {
	p, now := &v.route.policy, time.Now()
	d, ignored := v.obeyed(h)
	if !rfc9111.Storable(status, h, d) || len(h["Set-Cookie"]) > 0 && !ignored || len(h["Trailer"]) > 0 || isEndless(h) {
		return t, false
	}
	t.age = rfc9111.InitialAge(h, requested, now)

	lifetime, stated := rfc9111.Lifetime(h, d, now)
	stated = stated && !ignored
	negative := isNotFound(status)
	successful := status < http.StatusBadRequest && rfc9111.CacheableByDefault(status)
	switch {
	case negative && !stated && p.NegativeTTL > 0:
		t.basis, t.life = routeNegativeTTL, p.life(routeNegativeTTL)
	case successful && !stated && p.TTL > 0:
		t.basis, t.life = routeTTL, p.life(routeTTL)
	case !stated:
		if !successful {
			return t, false
		}
	case status >= http.StatusBadRequest:
		t.life.Fresh = min(lifetime, maxLife) - t.age
	default:
		t.life = p.life(statedFreshness)
		t.life.Fresh, t.life.SlideUpTo = min(lifetime, maxLife)-t.age, 0
	}

	applyStaleDirectives(&t.life, d)
	if status == http.StatusOK && rfc9111.HasValidator(h) {
		t.life.Retain = retainFor - min(t.life.Fresh, 0)
	}
	return t, t.life.Fresh+max(t.life.WhileRefreshing, t.life.IfError, t.life.Retain) > 0
}

// applyStaleDirectives lets a response replace the route's stale windows, or forbid them.
func applyStaleDirectives(life *store.Life, d rfc9111.Directives) {
	forbidden := d.MustRevalidate || d.NoCache
	if forbidden || d.SharedMaxAge.Set {
		life.WhileRefreshing, life.IfError = 0, 0
	}
	if forbidden {
		return
	}
	if d.StaleWhileRevalidate.Set {
		life.WhileRefreshing = min(d.StaleWhileRevalidate.Duration, maxLife)
	}
	if d.StaleIfError.Set {
		life.IfError = min(d.StaleIfError.Duration, maxLife)
	}
}

func isNotFound(status int) bool { return status == http.StatusNotFound || status == http.StatusGone }
