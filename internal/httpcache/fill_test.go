package httpcache_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redistest"
)

// gate changes what a test's caller does.
type gate struct {
	refusal  error
	priority int
	admit    func() error
	fetch    func(http.ResponseWriter, *httpcache.Fill) error
}

type gatedReply struct {
	reply
	answer httpcache.Answer
	err    error
}

func (s *site) through(g gate, r *http.Request) gatedReply {
	c := s.callerFor(r)
	c.miss.Refusal, c.miss.Rank.Priority, c.admit = g.refusal, g.priority, g.admit
	if g.fetch != nil {
		c.handle = func(w http.ResponseWriter, _ *http.Request, fill *httpcache.Fill) error { return g.fetch(w, fill) }
	}
	got := gatedReply{reply: httptest.NewRecorder()}
	got.answer, got.err = c.serve(s.route, got.reply, r)
	return got
}

func (s *site) gated(g gate, target string) gatedReply {
	return s.through(g, request(http.MethodGet, target))
}

var (
	errOpen      = errors.New("breaker")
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
		go s.gated(gate{admit: func() error { time.Sleep(time.Second); return errOpen }}, "/a")
		synctest.Wait()
		equal := make(chan error, 1)
		go func() { equal <- s.gated(gate{}, "/a").err }()
		want(t, http.StatusOK, "1", s.gated(gate{priority: 1}, "/a").reply)
		if err := <-equal; !errors.Is(err, errOpen) {
			t.Errorf("a waiter of the same rank got %v", err)
		}
	})
}

func TestAVetoedResponseIsSentAndLeavesTheOlderCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := staleForLong
		p.Storable = func(_ int, _ http.Header, body []byte) bool { return string(body) != "2" }
		s := newSite(t, p, numbered)
		s.get("/a")
		time.Sleep(2 * time.Second)
		s.wantBody("/a", "2")
		want(t, http.StatusOK, "1", s.gated(gate{refusal: errOpen}, "/a").reply)
	})
}

func TestAFailureAfterTheResponseBeganIsReturnedAsSent(t *testing.T) {
	inShadow := forAMinute
	inShadow.Shadow = true
	s, shadow := newSite(t, forAMinute, numbered), newSite(t, inShadow, numbered)
	for _, c := range []struct {
		method, cacheControl string
		sent                 bool
	}{{"GET", "max-age=5", false}, {"GET", "no-store", true}, {"POST", "", true}} {
		g := gate{fetch: func(w http.ResponseWriter, a *httpcache.Fill) error {
			w.Header().Set("Cache-Control", c.cacheControl)
			fmt.Fprint(w, "half")
			if a.Sent() != c.sent {
				t.Errorf("%v: Fill.Sent is %t", c, a.Sent())
			}
			return errOpen
		}}
		if got := s.through(g, request(c.method, "/a")); got.answer.Lost != c.sent || !errors.Is(got.err, errOpen) {
			t.Errorf("%v: got %+v, %v", c, got.answer, got.err)
		}
		c.sent = true
		if got := shadow.through(g, request(c.method, "/a")); !got.answer.Lost || !errors.Is(got.err, errOpen) {
			t.Errorf("%v in shadow: got %+v, %v", c, got.answer, got.err)
		}
	}
}

// stuck gives up after a second, and returns after a minute.
func stuck(gaveUp chan<- httpcache.Answer) gate {
	return gate{fetch: func(w http.ResponseWriter, a *httpcache.Fill) error {
		fmt.Fprint(w, "half")
		done := make(chan struct{})
		time.AfterFunc(time.Second, func() {
			a.Abandon(errOpen)
			gaveUp <- a.Stale("breaker")
			close(done)
		})
		time.Sleep(time.Minute)
		<-done
		return errOpen
	}}
}

func TestAFillIsAbandonedBesideItsHandler(t *testing.T) {
	inBubble(t, "sends the stale copy once", func(t *testing.T) {
		s := newSite(t, staleForLong, numbered)
		s.get("/a")
		time.Sleep(2 * time.Second)
		gaveUp := make(chan httpcache.Answer, 1)
		got := s.gated(stuck(gaveUp), "/a")
		want(t, http.StatusOK, "1", got.reply)
		if early := <-gaveUp; early.Status != http.StatusOK || got.answer.Status != 0 {
			t.Errorf("the first Stale sent %+v, and the second %+v", early, got.answer)
		}
	})
	inBubble(t, "lets the waiters go", func(t *testing.T) {
		s := newSite(t, staleForLong, numbered)
		gaveUp, leader := make(chan httpcache.Answer, 1), make(chan gatedReply)
		go func() { leader <- s.gated(stuck(gaveUp), "/a") }()
		synctest.Wait()
		began := time.Now()
		if err := s.gated(gate{}, "/a").err; !errors.Is(err, errOpen) || time.Since(began) != time.Second {
			t.Errorf("the waiter got %v after %v", err, time.Since(began))
		}
		s.wantBody("/a", "1")
		if early, got := <-gaveUp, <-leader; early.Status != 0 || got.Body.Len() > 0 || !errors.Is(got.err, errOpen) {
			t.Errorf("Stale sent %+v, and the leader got %q, %v", early, got.Body, got.err)
		}
	})
}
