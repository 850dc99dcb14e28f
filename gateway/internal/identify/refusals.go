package identify

import (
	"hash/maphash"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/snowshed/snowshed/gateway/internal/client"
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
	known     findings
	seed      maphash.Seed
	byAddress []*rate.Limiter
}

// finding is whom some credentials stand for until a time, or with nil that they are nobody's.
type finding struct {
	who   *client.Vouched
	until time.Time
}

// findings holds those that are used most often. It is an interface so that
// packages which import this one do not compile otter's generic code again.
type findings interface {
	GetIfPresent(digest) (finding, bool)
	Set(digest, finding) (finding, bool)
	Invalidate(digest) (finding, bool)
}

// newFindings starts no goroutine.
func newFindings(size int) findings {
	return otter.Must(&otter.Options[digest, finding]{MaximumSize: size, Executor: func(work func()) { work() }})
}

func newRefusals(ttl time.Duration) *refusals {
	r := &refusals{lasts: min(ttl, longestRefusal), known: newFindings(maxRefusals), seed: maphash.MakeSeed()}
	for range refusalBuckets {
		r.byAddress = append(r.byAddress, rate.NewLimiter(refusalsPerSecond, refusalBurst))
	}
	return r
}

func (r *refusals) has(of digest) bool {
	refusal, ok := r.known.GetIfPresent(of)
	return ok && time.Now().Before(refusal.until)
}

func (r *refusals) remove(of digest) { r.known.Invalidate(of) }

// A budget is how many more refusals an address may cause.
type budget struct{ *rate.Limiter }

// budget is another for credentials that have been refused before, as guests' cookies
// are again and again. So a crowd of guests does not keep out a user at their address.
func (r *refusals) budget(of digest, address string) budget {
	hash := maphash.String(r.seed, address)
	if _, again := r.known.GetIfPresent(of); again {
		hash++
	}
	return budget{r.byAddress[hash%refusalBuckets]}
}

// allowsLookup takes nothing, so any number of real users can arrive from one address at once.
func (b budget) allowsLookup() bool { return b.Tokens() >= 1 }

// add charges the address. Lookups that ran together can put it in debt, by one burst at most.
func (r *refusals) add(of digest, b budget) {
	r.known.Set(of, finding{until: time.Now().Add(r.lasts)})
	if b.Tokens() > -refusalBurst {
		b.Reserve()
	}
}
