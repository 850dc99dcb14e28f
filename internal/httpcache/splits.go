package httpcache

import (
	"hash/maphash"
	"strings"
	"sync"
	"time"
)

const (
	maxSplitHeaders = 16
	maxSplitName    = 64
	// splitMemory is how long a header is remembered after it last split or bypassed a copy.
	splitMemory = 10 * time.Minute
)

// Split is a request header that keeps requests from sharing a copy.
type Split struct {
	// Header is a client's text.
	Header string
	// Bypasses says that it is a credential, so its requests get no copy. Otherwise each value gets its own.
	Bypasses bool
	// Requests is a lower bound on the recent ones that it kept from a copy.
	Requests int
}

// splits counts the most frequent headers in bounded memory: when it is full,
// a new name takes one from every count instead (the Misra-Gries summary).
type splits struct {
	mu     sync.Mutex
	byName map[string]*split
}

type split struct {
	Split
	lastValue uint64
	lastAt    time.Time
}

var valueSeed = maphash.MakeSeed()

// note counts a bypass, or a miss with another value than the header last had.
// So a header that is the same on every request is never blamed.
func (s *splits) note(name string, values []string, bypasses bool) {
	if !s.mu.TryLock() { // a sample is enough, and no request should wait for it
		return
	}
	defer s.mu.Unlock()
	name, now := name[:min(len(name), maxSplitName)], time.Now()
	found := s.byName[name]
	if found == nil || now.Sub(found.lastAt) > splitMemory {
		if found == nil && !s.makeRoom() {
			return
		}
		found = &split{Split: Split{Header: strings.Clone(name)}}
		s.byName[found.Header] = found
	}
	var value uint64
	if !bypasses && len(values) > 0 {
		value = maphash.String(valueSeed, values[0])
	}
	if bypasses || value != found.lastValue && !found.lastAt.IsZero() {
		found.Requests++
	}
	found.Bypasses, found.lastValue, found.lastAt = bypasses, value, now
}

func (s *splits) makeRoom() bool {
	if s.byName == nil {
		s.byName = map[string]*split{}
	}
	if len(s.byName) < maxSplitHeaders {
		return true
	}
	for name, other := range s.byName {
		other.Requests--
		if other.Requests <= 0 {
			delete(s.byName, name)
		}
	}
	return len(s.byName) < maxSplitHeaders
}

// noteSplit counts the other headers of a request that has missed.
func (v *lookup) noteSplit() {
	if !v.fields.has(hasOther) {
		return
	}
	for _, name := range v.otherNames(nil) {
		v.route.splits.note(name, v.r.Header[name], false)
	}
}

// TopSplit returns the header that most often keeps this process's requests from sharing a copy. It is zero if none does.
func (rt *Route) TopSplit() (top Split) {
	rt.splits.mu.Lock()
	defer rt.splits.mu.Unlock()
	for _, s := range rt.splits.byName {
		if s.Requests > top.Requests && time.Since(s.lastAt) <= splitMemory {
			top = s.Split
		}
	}
	return top
}
