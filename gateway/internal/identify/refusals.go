package identify

import (
	"hash/maphash"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"
)

const (
	longestRefusal = 5 * time.Second
	maxRefusals    = 50_000
	// Once so many credentials from an address have been refused, its new ones are not looked up.
	refusalsPerSecond, refusalBurst = 20, 100
	// Addresses share so many buckets, by their hash.
	refusalBuckets = 4096
)

// refusals bounds what invented credentials cost on one instance.
type refusals struct {
	lasts     time.Duration
	until     table[digest, time.Time]
	seed      maphash.Seed
	byAddress []*rate.Limiter
}

// table holds what is used most often, and starts no goroutine.
type table[K comparable, V any] = *otter.Cache[K, V]

func newTable[K comparable, V any](size int) table[K, V] {
	return otter.Must(&otter.Options[K, V]{MaximumSize: size, Executor: func(work func()) { work() }})
}

func newRefusals(ttl time.Duration) *refusals {
	r := &refusals{lasts: min(ttl, longestRefusal), until: newTable[digest, time.Time](maxRefusals), seed: maphash.MakeSeed()}
	for range refusalBuckets {
		r.byAddress = append(r.byAddress, rate.NewLimiter(refusalsPerSecond, refusalBurst))
	}
	return r
}

func (r *refusals) has(of digest) bool {
	until, ok := r.until.GetIfPresent(of)
	return ok && time.Now().Before(until)
}

func (r *refusals) remove(of digest) { r.until.Invalidate(of) }

// A budget is how many more refusals an address may cause.
type budget struct{ *rate.Limiter }

// budget is another for credentials that have been refused before, as guests' cookies
// are again and again. So a crowd of guests does not keep out a user at their address.
func (r *refusals) budget(of digest, address string) budget {
	hash := maphash.String(r.seed, address)
	if _, again := r.until.GetIfPresent(of); again {
		hash++
	}
	return budget{r.byAddress[hash%refusalBuckets]}
}

// allowsLookup takes nothing, so any number of real users can arrive from one address at once.
func (b budget) allowsLookup() bool { return b.Tokens() >= 1 }

// add charges the address. Lookups that ran together can put it in debt, by one burst at most.
func (r *refusals) add(of digest, b budget) {
	r.until.Set(of, time.Now().Add(r.lasts))
	if b.Tokens() > -refusalBurst {
		b.Reserve()
	}
}
