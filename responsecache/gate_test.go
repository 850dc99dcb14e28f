package responsecache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
	"github.com/snowshed/snowshed/responsecache"
)

type attempt = responsecache.Attempt

// gate is an origin whose other methods a test sets.
type gate struct {
	origin
	refusal  error
	outranks bool
	veto     string // a body
	fetch    func(http.ResponseWriter, attempt) error
}

func (gate) Screen(context.Context) error { return nil }
func (g gate) Refusal() error             { return g.refusal }
func (g gate) Outranks(error) bool        { return g.outranks }
func (gate) Caller() string               { return "" }

func (g gate) Storable(_ int, _ http.Header, body []byte) bool { return string(body) != g.veto }

func (g gate) Fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, a attempt) error {
	if g.refusal != nil {
		return g.refusal
	}
	if g.fetch != nil {
		return g.fetch(w, a)
	}
	return g.origin.Fetch(ctx, w, r, a)
}

type gatedReply struct {
	reply
	answer responsecache.Answer
	err    error
}

func (s *site) through(g gate, r *http.Request) gatedReply {
	g.origin = origin{Handler: s.source, tag: r.URL.Path[1:], detaches: s.background}
	got := gatedReply{reply: httptest.NewRecorder()}
	got.answer, got.err = s.route.ServeGated(r.Context(), got.reply, r, g)
	return got
}

func (s *site) gated(g gate, target string) gatedReply {
	return s.through(g, request(http.MethodGet, target))
}

type namedError struct{}

func (namedError) Error() string          { return "the breaker of db is open" }
func (namedError) DegradedReason() string { return "breaker" }

var (
	errOpen      = fmt.Errorf("admitting: %w", namedError{})
	staleForLong = policy{Lifetime: lifetime{TTL: time.Second, StaleIfError: time.Hour}}
)

func TestRefusalServesTheStaleCopyWithItsReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, staleForLong, numbered)
		s.get("/a")
		time.Sleep(2 * time.Second)
		got := s.gated(gate{refusal: errOpen}, "/a")
		want(t, http.StatusOK, "1", got.reply)
		wantHeaders(t, got.Header(), "Snowshed-Degraded: breaker")
		if got := s.gated(gate{refusal: errOpen}, "/b"); !errors.Is(got.err, errOpen) {
			t.Errorf("with no copy the error is %v", got.err)
		}
		s.wantCalls(1)
	})
}

func TestRefusedRequestsSpareRedisButFindItsCopies(t *testing.T) {
	eachFleet(t, policy{Lifetime: lifetime{TTL: time.Hour, StaleIfError: time.Hour}}, func(t *testing.T, f *fleet) {
		refused, sound := f.join(), f.join()
		closed := gate{refusal: errOpen}
		sound.get("/a")
		want(t, http.StatusOK, "1", refused.gated(closed, "/a").reply)

		refused.expire("a")
		refused.gated(closed, "/a")
		refused.gated(closed, "/none")
		// Asking Redis would make these anew.
		if err := f.redis.Del(t.Context(), f.keys("v")...).Err(); err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		for range 20 {
			want(t, http.StatusOK, "1", refused.gated(closed, "/a").reply)
			refused.gated(closed, "/none")
		}
		if made := f.keys("v"); len(made)+len(f.keys("l")) > 0 && time.Since(began) < time.Second/2 {
			t.Errorf("refused requests went to Redis for %q", made)
		}

		sound.awaitBody("/a", "2")
		sound.get("/none")
		redistest.Eventually(t, "the other instance's copies", func() bool {
			return refused.gated(closed, "/a").Body.String() == "2" && refused.gated(closed, "/none").Body.String() == "3"
		})
	})
}

func TestAWaiterDoesNotInheritARefusalThatItOutranks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, forAMinute, slowly(numbered))
		go s.gated(gate{fetch: func(http.ResponseWriter, attempt) error { time.Sleep(time.Second); return errOpen }}, "/a")
		synctest.Wait()
		equal := make(chan error, 1)
		go func() { equal <- s.gated(gate{}, "/a").err }()
		want(t, http.StatusOK, "1", s.gated(gate{outranks: true}, "/a").reply)
		if err := <-equal; !errors.Is(err, errOpen) {
			t.Errorf("a waiter of the same rank got %v", err)
		}
	})
}

func TestAVetoedResponseIsSentAndLeavesTheOlderCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, staleForLong, numbered)
		s.get("/a")
		time.Sleep(2 * time.Second)
		want(t, http.StatusOK, "2", s.gated(gate{veto: "2"}, "/a").reply)
		want(t, http.StatusOK, "1", s.gated(gate{refusal: errOpen}, "/a").reply)
	})
}

func TestAFailureAfterTheResponseBeganIsReturnedAsSent(t *testing.T) {
	s := newSite(t, forAMinute, numbered)
	for _, c := range []struct {
		method, cacheControl string
		sent                 bool
	}{{"GET", "max-age=5", false}, {"GET", "no-store", true}, {"POST", "", true}} {
		g := gate{fetch: func(w http.ResponseWriter, a attempt) error {
			w.Header().Set("Cache-Control", c.cacheControl)
			fmt.Fprint(w, "half")
			if a.Sent() != c.sent {
				t.Errorf("%v: Attempt.Sent is %t", c, a.Sent())
			}
			return errOpen
		}}
		if got := s.through(g, request(c.method, "/a")); got.answer.Sent != c.sent || !errors.Is(got.err, errOpen) {
			t.Errorf("%v: got %+v, %v", c, got.answer, got.err)
		}
		r := request(c.method, "/a")
		c.sent = true
		if answer, err := s.route.ShadowGated(t.Context(), httptest.NewRecorder(), r, g); !answer.Sent || !errors.Is(err, errOpen) {
			t.Errorf("%v in shadow: got %+v, %v", c, answer, err)
		}
	}
}

// stuck gives up after a second, and returns after a minute.
func stuck(gaveUp chan<- responsecache.Answer) gate {
	return gate{fetch: func(w http.ResponseWriter, a attempt) error {
		fmt.Fprint(w, "half")
		done := make(chan struct{})
		time.AfterFunc(time.Second, func() { gaveUp <- a.GiveUp(errOpen); close(done) })
		time.Sleep(time.Minute)
		<-done
		return errOpen
	}}
}

func TestGiveUp(t *testing.T) {
	inBubble(t, "sends the stale copy once", func(t *testing.T) {
		s := newSite(t, staleForLong, numbered)
		s.get("/a")
		time.Sleep(2 * time.Second)
		gaveUp := make(chan responsecache.Answer, 1)
		got := s.gated(stuck(gaveUp), "/a")
		want(t, http.StatusOK, "1", got.reply)
		if early := <-gaveUp; early != got.answer || early.Status != http.StatusOK || got.err != nil || !got.Flushed {
			t.Errorf("GiveUp returned %+v, and ServeGated %+v, %v", early, got.answer, got.err)
		}
	})
	inBubble(t, "lets the waiters go", func(t *testing.T) {
		s := newSite(t, staleForLong, numbered)
		gaveUp, leader := make(chan responsecache.Answer, 1), make(chan gatedReply)
		go func() { leader <- s.gated(stuck(gaveUp), "/a") }()
		synctest.Wait()
		began := time.Now()
		if err := s.gated(gate{}, "/a").err; !errors.Is(err, errOpen) || time.Since(began) != time.Second {
			t.Errorf("the waiter got %v after %v", err, time.Since(began))
		}
		s.wantBody("/a", "1")
		if early, got := <-gaveUp, <-leader; early.Status != 0 || got.Body.Len() > 0 || !errors.Is(got.err, errOpen) {
			t.Errorf("GiveUp returned %+v, and the leader got %q, %v", early, got.Body, got.err)
		}
	})
	if zero := (attempt{}); zero.Sent() || zero.GiveUp(errOpen) != (responsecache.Answer{}) {
		t.Error("the zero Attempt has an answer")
	}
}
