package httpcache

import (
	"hash/maphash"
	"strings"
	"sync/atomic"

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

// bypassMark is put before the name of a credential. No header's name has it.
const bypassMark = ":"

type splits struct {
	counts *topclients.Counter
	// last holds the latest values of some headers: 32 bits of the name's hash, and 32 of the value's.
	last [64]atomic.Uint64
}

var splitSeed = maphash.MakeSeed()

// noteSplit counts the other headers of a request that has missed, if they have a new
// value. So a header that is the same on every request is never blamed.
func (v *lookup) noteSplit() {
	s := &v.route.splits
	for _, name := range v.otherNames(nil) {
		id := maphash.String(splitSeed, name) >> 32
		seen := id<<32 | maphash.String(splitSeed, v.r.Header[name][0])>>32
		if before := s.last[id%uint64(len(s.last))].Swap(seen); before>>32 == id && before != seen {
			s.counts.Add(name)
		}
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
