package identify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// staleWait is how long a lookup is waited for when an older answer could stand in.
const staleWait = 500 * time.Millisecond

// Remembered asks the application, and keeps its answers beside the cached copies.
//
// The store gives it the rest: an answer is shared by the fleet, one instance
// looks up at a time, an old answer stands in for a lookup that fails, and a
// logout ends an answer everywhere, even one that is being looked up just then.
// Refusals stay out of the store, so invented tokens take no room from real ones.
//
// A lookup runs in the background, because the application's code may ignore
// its context, and a request must not hang with it.
type Remembered struct {
	Config
	prefix   string
	refusals *refusals
	warned   sync.Once
	// works says that some caller has been identified. A wrong path or field refuses everybody.
	works atomic.Bool

	mu      sync.Mutex
	flights map[digest]*flight
}

type digest = [sha256.Size]byte

// flight is one lookup, which all requests with its credentials wait for.
type flight struct {
	began time.Time
	done  chan struct{}
	// These are set before done is closed.
	who *client.Vouched
	// err is why the application has named nobody. If who is set too, that is an older answer.
	err error
}

// NewRemembered shares its answers with the sources of the same name.
func NewRemembered(name string, cfg Config) *Remembered {
	sum := sha256.Sum256([]byte(name))
	return &Remembered{Config: cfg, prefix: "u" + string(sum[:8]), refusals: newRefusals(cfg.TTL), flights: map[digest]*flight{}}
}

func (s *Remembered) peek(ctx context.Context, of *digest) store.Copy {
	var room [64]byte
	return s.Cache.Store().Peek(ctx, s.Cache.Store().Key(append(append(room[:0], s.prefix...), of[:]...)))
}

// Identify implements Source.
func (s *Remembered) Identify(req Request) *client.Vouched {
	who := s.find(req)
	if who != nil && !s.works.Load() {
		s.works.Store(true)
	}
	return who
}

func (s *Remembered) find(req Request) *client.Vouched {
	shown := s.Credentials.Read(req.From.HTTP)
	if !shown.Any() {
		return nil
	}
	held := s.peek(req.Context, &shown.Digest)
	switch {
	case req.Anew:
	case held.Entry != nil && held.Fresh():
		s.Counts.Remembered.Inc()
		return vouchedIn(held.Entry, &shown.Digest)
	case held.Entry == nil && !req.Writes && s.refusals.has(shown.Digest): // a write may be the first since a login
		s.Counts.Refused.Inc()
		return nil
	}
	who, err := s.await(req, shown.Digest, held.Entry != nil)
	if req.Writes && errors.Is(err, errRefused) { // it may be the login, and keep its cookie
		s.refusals.remove(shown.Digest)
	}
	switch {
	case req.Context.Err() != nil: // a client that leaves says nothing of the application
	case err == nil:
		s.Counts.Asked.Inc()
	case who != nil:
		s.Counts.Stale.Inc()
	case errors.Is(err, errRefused), errors.Is(err, errTooMany):
		s.Counts.Refused.Inc()
	default:
		s.Counts.Failed.Inc()
	}
	return who
}

// Refuses implements Source.
func (s *Remembered) Refuses(req Request) bool {
	shown := s.Credentials.Read(req.From.HTTP)
	return !shown.Any() || s.refusals.has(shown.Digest)
}

// IsGuest implements Source. It asks again, since a guest's cookie may have logged in since it was refused.
// A header that the source refuses may be one that only another part of the application takes.
func (s *Remembered) IsGuest(req Request) bool {
	shown := s.Credentials.Read(req.From.HTTP)
	if !shown.Any() || shown.Header || shown.Session && !s.works.Load() {
		return !shown.Any()
	}
	req.Anew = true
	who, err := s.await(req, shown.Digest, false)
	return who == nil && errors.Is(err, errRefused)
}

// await returns who and err as a flight has them.
func (s *Remembered) await(req Request, of digest, known bool) (who *client.Vouched, err error) {
	lookup := req.Backend.Lookup()
	f := s.join(req, lookup, of, known)
	err = context.DeadlineExceeded
	// Even if memory had no older answer, the flight may have brought one from Redis.
	for _, wait := range [...]time.Duration{min(staleWait, lookup.Timeout), lookup.Timeout} {
		if f.endsWithin(req.Context, wait) {
			if f.who != nil || errors.Is(f.err, errRefused) {
				return f.who, f.err
			}
			err = cmp.Or(f.err, errUnreadable)
		}
		if held := s.peek(req.Context, &of); held.Entry != nil && !req.Anew {
			return vouchedIn(held.Entry, &of), err
		}
	}
	return nil, err
}

// endsWithin counts from the flight's start.
func (f *flight) endsWithin(ctx context.Context, wait time.Duration) bool {
	select {
	case <-f.done:
		return true
	case <-time.After(wait - time.Since(f.began)):
	case <-ctx.Done():
	}
	return false
}

var (
	errRefused    = errors.New("the application does not know these credentials")
	errTooMany    = errors.New("too many credentials from this address have been refused")
	errUnreadable = errors.New("the remembered answer cannot be read")
	errNoWorkers  = errors.New("too many lookups are running")
)

// join starts a flight, unless one is under way.
func (s *Remembered) join(req Request, lookup Lookup, of digest, known bool) *flight {
	s.mu.Lock()
	f, running := s.flights[of]
	if !running {
		f = &flight{began: time.Now(), done: make(chan struct{})}
		s.flights[of] = f
	}
	s.mu.Unlock()
	if running {
		return f
	}

	l := &lookupRun{Remembered: s, flight: f, Lookup: lookup, of: of, budget: s.refusals.budget(of, req.From.Address()), request: s.Credentials.Only(req.From.HTTP)}
	if !known && !req.Anew && !l.budget.allowsLookup() {
		l.Refusal = errTooMany
	}
	anew := req.Anew
	if !s.Go(func(ctx context.Context) { l.run(ctx, anew) }) {
		l.end(nil, errNoWorkers)
	}
	return f
}

// lookupRun is the background half of a flight.
type lookupRun struct {
	*Remembered
	*flight
	Lookup
	of      digest
	budget  budget
	request *http.Request
}

func (l *lookupRun) run(life context.Context, anew bool) {
	key := l.prefix + string(l.of[:])
	// The tags are added only to an answer, so that an invented token leaves nothing in Redis.
	found, err := l.Cache.Store().Fetch(life, &store.Query{
		Key: key, Resource: l.prefix, Partition: l.of[0], Patience: l.Timeout, Refusal: l.Refusal, Reload: anew,
	})
	if found.Load == nil {
		if found.Entry == nil {
			l.end(nil, err)
		} else {
			l.end(vouchedIn(found.Entry, &l.of), err)
		}
		return
	}

	var once sync.Once
	settle := func(who client.Identity, err error) { once.Do(func() { l.end(l.keep(life, found.Load, who, err)) }) }
	ctx, cancel := context.WithTimeout(life, l.Timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { settle(client.Identity{}, ctx.Err()) })()
	settle(l.Run(l.request.WithContext(ctx), found.Load.HasCopy))
}

// keep stores what a lookup has found.
func (l *lookupRun) keep(ctx context.Context, load *store.Load, who client.Identity, err error) (*client.Vouched, error) {
	if errors.Is(err, ErrNoIdentity) {
		l.warned.Do(func() {
			l.Log.Warn("a request was not identified; if none is, check identity.ask and identity.id", "error", err)
		})
		err = nil
	}
	var body bytes.Buffer
	if err == nil && who.ID != "" {
		err = gob.NewEncoder(&body).Encode(who)
	}
	session := store.NewTag(store.Named, SessionTag(l.Credentials.Session(l.request)))
	switch {
	case err != nil:
		l.Log.Debug("an identity could not be looked up", "error", err)
		load.Fail(ctx, err)
		return nil, err
	case who.ID == "":
		l.refusals.add(l.of, l.budget)
		if load.Previous != nil {
			l.Cache.Store().Invalidate(ctx, store.Invalidation{Hard: []store.Tag{session}})
		}
		load.Fail(ctx, errRefused)
		return nil, errRefused
	}
	l.refusals.remove(l.of)
	load.Commit(ctx, &store.Value{
		Body: body.Bytes(), Life: store.Life{Fresh: l.TTL, IfError: l.StaleIfError},
		Tags: []store.Tag{session, store.NewTag(store.Named, UserTag(who.ID))},
	})
	return client.Vouch(who, l.of), nil
}

func (l *lookupRun) end(who *client.Vouched, err error) {
	l.mu.Lock()
	delete(l.flights, l.of)
	l.mu.Unlock()
	l.who, l.err = who, err
	close(l.done)
}

// vouchedIn returns nil if the entry cannot be read.
func vouchedIn(e *store.Entry, of *digest) *client.Vouched {
	if v, ok := e.Parsed.Load().(*client.Vouched); ok {
		return v
	}
	var who client.Identity
	if gob.NewDecoder(bytes.NewReader(e.Body)).Decode(&who) != nil || who.ID == "" {
		return nil
	}
	v := client.Vouch(who, *of)
	e.Parsed.Store(v)
	return v
}
