// Package idempotency runs a write once for each Idempotency-Key, and keeps its
// answer for the repeats. The fleet agrees through Redis. Each instance also
// remembers its own writes, which is what holds while Redis is away.
package idempotency

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"sync"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/seal"
	"github.com/snowshed/snowshed/redislink"
)

// Request holds what it takes to recognise a repeat.
type Request struct {
	// Scope is the route and the credentials to which Key belongs.
	Scope, Key  string
	Fingerprint string
	// Caller is charged for the stored answer, up to MaxBytes in each TTL.
	Caller   string
	MaxBytes int64
	TTL      time.Duration
}

// Verdict is what is to be done with a request.
type Verdict int

// The verdicts.
const (
	Run       Verdict = iota // it is the first; Finish or Abandon its Claim
	Repeat                   // send the Answer
	Running                  // the first has not ended
	Mismatch                 // the key was used for another request
	OverQuota                // the caller has too much stored
)

// Result is Begin's.
type Result struct {
	Verdict Verdict
	Claim   *Claim
	Answer  message.Answer
	// RetryAfter is set with OverQuota.
	RetryAfter time.Duration
}

// A Store is safe for concurrent use.
type Store struct {
	link *redislink.Link // nil without Redis

	mu      sync.Mutex
	running map[string]*Claim
	memory  memory
	// unsent holds the endings that Redis has yet to hear of.
	unsent   map[string]*Claim
	syncing  bool
	life     context.Context
	stop     context.CancelFunc
	finished sync.WaitGroup
}

// New starts nothing until it is used. link may be nil.
func New(link *redislink.Link) *Store {
	s := &Store{link: link, running: map[string]*Claim{}, unsent: map[string]*Claim{}, memory: memory{limit: maxMemory}}
	s.life, s.stop = context.WithCancel(context.Background())
	return s
}

// Close tells Redis what it still can, and stops.
func (s *Store) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.finished.Wait()
}

// A Claim is the right to run a write.
type Claim struct {
	store *Store
	id    string
	// marker is what Redis holds while the write runs.
	marker    string
	caller    string
	ttl       time.Duration
	keys      seal.Keys
	renewedAt time.Time
}

// A record is its kind and the fingerprint, and then the claim's token or the sealed answer.
const (
	kindRunning     = "r"
	kindDone        = "d"
	kindLarge       = "l" // stands for one that is done, and must be fetched apart
	fingerprintSize = 16
	headSize        = 1 + fingerprintSize
)

func digest(texts ...string) []byte {
	sum := sha256.Sum256(message.Fields{}.Add(texts...))
	return sum[:]
}

func accountOf(caller string) string { return hex.EncodeToString(digest(caller)[:12]) }

// Begin usually makes one round trip to Redis.
func (s *Store) Begin(ctx context.Context, r Request) Result {
	// Only who has the key and the credentials can find the answer, or read it.
	c := &Claim{
		store: s, id: hex.EncodeToString(digest("id", r.Scope, r.Key)[:20]), caller: accountOf(r.Caller),
		ttl: r.TTL, keys: seal.New(string(digest("seal", r.Scope, r.Key))), renewedAt: time.Now(),
	}
	c.marker = kindRunning + string(digest(r.Scope, r.Key, r.Fingerprint)[:fingerprintSize]) + rand.Text()

	s.mu.Lock()
	found, ended := s.local(c.id), s.unsent[c.id]
	s.mu.Unlock()
	if found != "" {
		return c.compare(found)
	}
	// Redis is asked before the claim shows here, or repeats of a write that
	// another instance has finished would find each other running.
	found, used := s.claimShared(ctx, c, ended)
	if found != "" {
		return c.compare(found)
	}

	s.mu.Lock()
	if found = s.local(c.id); found == "" {
		s.running[c.id] = c
		s.startSync()
	}
	s.mu.Unlock()
	switch {
	case found != "":
		s.endShared(ctx, c, "")
		return c.compare(found)
	case used.exceeds(r.MaxBytes):
		c.Abandon(ctx)
		return Result{Verdict: OverQuota, RetryAfter: used.left}
	}
	return Result{Verdict: Run, Claim: c}
}

// local needs s.mu.
func (s *Store) local(id string) string {
	if c := s.running[id]; c != nil {
		return c.marker
	}
	record, _ := s.memory.get(id)
	return record
}

func (c *Claim) compare(record string) Result {
	switch {
	case len(record) < headSize || record[1:headSize] != c.marker[1:headSize]:
		return Result{Verdict: Mismatch}
	case record[:1] == kindRunning:
		return Result{Verdict: Running}
	}
	plain, err := c.keys.Open(c.id, []byte(record[headSize:]))
	if err != nil {
		return Result{Verdict: Mismatch}
	}
	return Result{Verdict: Repeat, Answer: message.DecodeAnswer(plain)}
}

// Finish keeps the write's answer, unless that invites another try.
func (c *Claim) Finish(ctx context.Context, answer message.Answer) {
	switch status := answer.Status; {
	case status < http.StatusOK, status >= http.StatusInternalServerError, status == http.StatusUnauthorized,
		status == http.StatusRequestTimeout, status == http.StatusTooEarly, status == http.StatusTooManyRequests:
		c.Abandon(ctx)
	default:
		c.end(ctx, kindDone+c.marker[1:headSize]+string(c.keys.Seal(c.id, answer.Encode())))
	}
}

// Abandon lets the next request with the key run.
func (c *Claim) Abandon(ctx context.Context) { c.end(ctx, "") }

func (c *Claim) end(ctx context.Context, record string) {
	s := c.store
	s.mu.Lock()
	delete(s.running, c.id)
	if record != "" {
		s.memory.put(c.id, record, c.caller, c.ttl)
	}
	s.mu.Unlock()
	s.endShared(ctx, c, record)
}
