package httpcache

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"sync"
	"time"
)

const (
	maxSharedSites = 64
	// A site that has had no miss for this long can lose its place.
	siteIdleAfter = 10 * time.Minute
)

// sharedSites are the sites whose copies a route keeps in Redis. Any client can
// make up forwarding headers, so the copies of further sites stay in memory,
// which keeps only what is in demand.
type sharedSites struct {
	mu     sync.Mutex
	lastAt map[[sha256.Size]byte]time.Time
}

// admit reports whether site has a place, or can have one.
func (s *sharedSites) admit(site []byte) bool {
	id, now := sha256.Sum256(site), time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.lastAt[id]; !known && len(s.lastAt) == maxSharedSites {
		maps.DeleteFunc(s.lastAt, func(_ [sha256.Size]byte, at time.Time) bool { return now.Sub(at) > siteIdleAfter })
		if len(s.lastAt) == maxSharedSites {
			return false
		}
	}
	if s.lastAt == nil {
		s.lastAt = map[[sha256.Size]byte]time.Time{}
	}
	s.lastAt[id] = now
	return true
}

// isShared reports whether the request's copy belongs in Redis.
func (v *lookup) isShared() bool {
	if !v.fields.has(hasSite) {
		return true
	}
	// A value that the key holds anyway makes no further copy.
	keyed := []string{v.r.Host, "host=" + v.r.Host, `host="` + v.r.Host + `"`, v.r.URL.RequestURI()}
	for _, name := range v.route.policy.Vary {
		keyed = append(keyed, v.r.Header.Get(name))
	}
	site := v.appendSite(nil)
	for _, text := range keyed {
		site = bytes.ReplaceAll(site, appendText(nil, text), []byte{1})
	}
	return v.route.sites.admit(site)
}
