package idempotency

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/redisio"
)

// Terms are a route's settings.
type Terms struct {
	TTL time.Duration
	// MaxPerCaller bounds the bytes that one caller stores in each TTL.
	MaxPerCaller int64
}

// Verdict is what is to be done with a request.
type Verdict int

// The verdicts.
const (
	Run       Verdict = iota // it is the first; Finish or Abandon its Claim
	Repeat                   // send the Answer
	Running                  // the first has not ended
	Withheld                 // the write was done, and its answer may be another caller's
	Elsewhere                // the write was done, and its answer is on an instance that we cannot ask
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
	link *redisio.Link // nil without Redis

	mu sync.Mutex
	// running has each claim under the names of both of its records.
	running map[string]*Claim
	memory  memory
	heard   heard
	// unsent holds the claims whose end Redis has yet to hear of, by the name of their answer.
	unsent map[string]*Claim

	// latest is a claim since the last round of upkeep, which asks its server how full it is.
	latest atomic.Pointer[Claim]

	unsubscribe func()
	startUpkeep sync.Once
	life        context.Context
	stop        context.CancelFunc
	upkeep      sync.WaitGroup
}

// New starts nothing until it is used. link may be nil.
func New(link *redisio.Link) *Store {
	s := &Store{link: link, running: map[string]*Claim{}, unsent: map[string]*Claim{}, memory: memory{limit: maxMemory}, unsubscribe: func() {}}
	s.life, s.stop = context.WithCancel(context.Background())
	if link != nil {
		s.unsubscribe = link.Subscribe(topic, s.heard.hear)
	}
	return s
}

// Close tells Redis what it still can, and stops.
func (s *Store) Close() {
	s.startUpkeep.Do(func() {})
	s.stop()
	s.upkeep.Wait()
	s.unsubscribe()
}

// A Claim is the right to run a write.
type Claim struct {
	store *Store
	write Write
	ttl   time.Duration
	token string
	// stored is what the caller had in Redis before.
	stored    int64
	renewedAt time.Time // guarded by store.mu
}

// marker is what both records hold while the write runs.
func (c *Claim) marker() string { return kindRunning + c.write.answer.fingerprint + c.token }

// Begin usually makes one round trip to Redis.
func (s *Store) Begin(ctx context.Context, w Write, terms Terms) Result {
	c := &Claim{store: s, write: w, ttl: terms.TTL, token: rand.Text(), renewedAt: time.Now()}
	s.mu.Lock()
	record, ended := s.local(w), s.unsent[w.answer.name]
	s.mu.Unlock()
	if record != "" {
		return w.answer.judge(record)
	}

	// Redis is asked before the claim shows here, or repeats of a write that
	// another instance has finished would find each other running.
	found := s.claimShared(ctx, c, ended)
	result := s.decide(c, found, terms)
	if result.Verdict != Run && found.record == "" {
		s.endShared(ctx, c, nil)
	}
	return result
}

// decide takes the claim in this instance, unless something speaks against it.
func (s *Store) decide(c *Claim, found shared, terms Terms) Result {
	w := c.write
	if result, ok := w.v1.judge(found.v1Record); ok && kindOf(found.record) != kindAnswer {
		return result
	}
	if found.record != "" {
		return w.answer.judge(found.record)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch record := s.local(w); {
	case record != "":
		return w.answer.judge(record)
	case s.heard.has(w.ran):
		return Result{Verdict: Elsewhere}
	case found.callerBytes >= terms.MaxPerCaller:
		return Result{Verdict: OverQuota, RetryAfter: found.callerLeft}
	case found.sourceFills:
		return Result{Verdict: OverQuota, RetryAfter: time.Minute}
	}
	c.stored = found.callerBytes
	s.running[w.answer.name], s.running[w.ran] = c, c
	return Result{Verdict: Run, Claim: c}
}

// local returns the record that this instance has of w, or "". It needs s.mu.
func (s *Store) local(w Write) string {
	if e := s.memory.get(w.answer.name); e != nil {
		return e.whole
	}
	if c := cmp.Or(s.running[w.answer.name], s.running[w.ran]); c != nil {
		return c.marker()
	}
	if e := s.memory.get(w.ran); e != nil {
		return e.ran
	}
	return ""
}

// An ending is the records of a write that has been answered.
type ending struct {
	claim *Claim
	until time.Time
	// whole is the answer. shared is Redis's copy, which may lack the body.
	whole, shared string
	// ran is empty if the handler refused the write, which another caller may then try.
	ran, v1 string
}

// Finish keeps the write's answer, unless that invites another try.
func (c *Claim) Finish(ctx context.Context, answer message.Answer) {
	switch status := answer.Status; {
	case status < http.StatusOK, status >= http.StatusInternalServerError, status == http.StatusUnauthorized,
		status == http.StatusRequestTimeout, status == http.StatusTooEarly, status == http.StatusTooManyRequests:
		c.Abandon(ctx)
		return
	}
	w := c.write
	if w.guest { // others may share its address
		answer.Header = answer.Header.Clone()
		delete(answer.Header, "Set-Cookie")
	}
	e := &ending{claim: c, until: time.Now().Add(c.ttl), whole: w.answer.record(kindAnswer, answer)}
	if tookEffect(answer.Status) {
		e.ran = kindRan + w.answer.fingerprint
	}
	if c.store.link != nil {
		e.shared = e.whole
		if !c.hasRoomFor(answer) {
			answer = answer.WithoutBody()
			e.shared = w.answer.record(kindAnswer, answer)
		}
		e.v1 = w.v1.copyOf(answer)
	}
	c.end(ctx, e)
}

// tookEffect includes the redirects that follow a form's success.
func tookEffect(status int) bool {
	return status < http.StatusMultipleChoices || status == http.StatusFound || status == http.StatusSeeOther
}

// Abandon lets the next request with the key run.
func (c *Claim) Abandon(ctx context.Context) { c.end(ctx, nil) }

func (c *Claim) end(ctx context.Context, e *ending) {
	s := c.store
	s.mu.Lock()
	delete(s.running, c.write.answer.name)
	delete(s.running, c.write.ran)
	if e != nil {
		s.memory.put(e)
	}
	s.mu.Unlock()
	s.endShared(ctx, c, e)
}
