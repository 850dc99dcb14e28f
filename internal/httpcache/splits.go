package httpcache

import (
	"hash/maphash"
	"strings"
	"sync"

	"github.com/snowshed/snowshed/internal/topclients"
)

// Split is a request header that keeps requests from sharing a copy.
type Split struct {
	// Header is a client's text.
	Header string
	// Bypasses says that it is a credential, so its requests get no copy. Otherwise each value gets its own.
	Bypasses bool
	// Requests estimates those that it kept from a copy in the last 30 to 60 seconds.
	Requests int
}

const (
	// bypassMark is put before the name of a credential. No header's name has it.
	bypassMark      = ":"
	maxSplitHeaders = 256
)

type splits struct {
	counts *topclients.Counter

	mu sync.Mutex
	// last holds each header's latest value, both as hashes. It is emptied when it is full.
	last map[uint64]uint64
}

var splitSeed = maphash.MakeSeed()

// noteSplit counts the other headers of a request that has missed, if they have a new
// value. So a header that is the same on every request is never blamed.
func (v *lookup) noteSplit() {
	s := &v.route.splits
	if !v.fields.has(hasOther) || !s.mu.TryLock() { // a sample is enough, and no request should wait for it
		return
	}
	defer s.mu.Unlock()
	for _, name := range v.otherNames(nil) {
		id, value := maphash.String(splitSeed, name), maphash.String(splitSeed, v.r.Header[name][0])
		if before, known := s.last[id]; known && before != value {
			s.counts.Add(name)
		}
		if len(s.last) == maxSplitHeaders {
			clear(s.last)
		}
		s.last[id] = value
	}
}

// TopSplit returns the header that most often keeps this process's requests from sharing a copy. It is zero if none does.
func (rt *Route) TopSplit() (top Split) {
	for _, c := range rt.splits.counts.Top(1) {
		top.Header, top.Bypasses = strings.CutPrefix(c.Name, bypassMark)
		top.Requests = int(c.Weight)
	}
	return top
}
