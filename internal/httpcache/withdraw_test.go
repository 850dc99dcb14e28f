package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/redistest"
)

var forHours = policy{Lifetime: lifetime{TTL: time.Hour, NegativeTTL: time.Hour, StaleWhileRevalidate: time.Hour, StaleIfError: time.Hour}}

// thenAnswers is numbered on its first call, and afterwards answers with status.
func thenAnswers(status int, headers ...string) handler {
	return func(w http.ResponseWriter, r *http.Request, call int) {
		if call > 1 {
			addLines(w.Header(), headers)
			w.WriteHeader(status)
		}
		numbered(w, r, call)
	}
}

func TestWhichAnswersWithdrawACopy(t *testing.T) {
	for _, c := range []struct {
		status    int
		header    string
		withdraws bool
	}{
		{401, "", true}, {402, "", true}, {403, "", true}, {404, "", true}, {410, "", true}, {451, "", true},
		{302, "Location: /login", true}, {200, "Cache-Control: private", true},
		{400, "", false}, {408, "", false}, {429, "", false}, {500, "", false}, {403, "Snowshed-Degraded: breaker", false},
	} {
		inBubble(t, fmt.Sprint(c.status, c.header), func(t *testing.T) {
			p := forHours
			p.NegativeTTL = 0
			s := newSite(t, p, thenAnswers(c.status, c.header))
			s.background = true
			s.get("/a")
			s.expire("a")
			s.wantBody("/a", "1")
			synctest.Wait()
			if c.withdraws {
				s.wantNoStandIn("/a")
			} else {
				want(t, http.StatusOK, "1", s.down("/a").reply)
			}
		})
	}
}

func TestAWithdrawalReachesTheFleetAndSparesOtherURLs(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusNotFound} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			eachFleet(t, forHours, func(t *testing.T, f *fleet) {
				one, other := f.join(), f.join()
				one.get("/a")
				one.get("/a?page=2")
				other.wantBody("/a", "1")
				one.expire("a")
				f.source.handle = thenAnswers(status)
				want(t, status, "3", one.get("/a"))

				redistest.Eventually(t, "the copy to go", func() bool { return other.down("/a").Body.String() != "1" })
				other.wantStandIn("/a?page=2", "2")
				if status == http.StatusNotFound { // the answer that withdrew is itself a copy
					want(t, status, "3", one.get("/a"), f.join().get("/a"))
				}
			})
		})
	}
}

func TestAWithdrawnCopyDoesNotReturnFromAWarmUp(t *testing.T) {
	p := forHours
	s := newSite(t, p, numbered)
	s.get("/a", "Purpose: warm-up")
	s.expire("a")
	s.wantBody("/a", "2")
	s.expire("a")
	s.handle = thenAnswers(http.StatusForbidden)
	want(t, http.StatusForbidden, "3", s.get("/a"))
	s.wantNoStandIn("/a")
}

func TestOneClientsBadCredentialsWithdrawNoPublicCopy(t *testing.T) {
	p := forHours
	p.Public = true
	s := newSite(t, p, thenAnswers(http.StatusUnauthorized))
	s.get("/a")
	s.expire("a")
	want(t, http.StatusUnauthorized, "2", s.get("/a", "Authorization: expired"))
	want(t, http.StatusOK, "1", s.down("/a").reply)
	s.get("/a")
	s.wantNoStandIn("/a")
}

func TestNotFoundTagsEndOnlyNotFoundCopies(t *testing.T) {
	p := forHours
	s := newSite(t, p, thenAnswers(http.StatusNotFound))
	s.get("/a")
	s.get("/b")
	s.invalidate("absent")
	s.wantBody("/a", "1")
	want(t, http.StatusNotFound, "3", s.get("/b"))
}

func (s *site) failWrite(tags ...string) {
	s.cache.Invalidate(context.Background(), change{FailedTags: tags})
}

func TestAFailedWriteLeavesCopiesThatOnlyStandIn(t *testing.T) {
	eachFleet(t, forHours, func(t *testing.T, f *fleet) {
		writer, reader, deaf := f.join(), f.join(), f.join()
		for _, in := range []*instance{writer, reader, deaf} {
			in.background = true
			in.wantBody("/a", "1")
		}
		deaf.cutOff()
		writer.failWrite("a")
		writer.expire("a") // must not make it an ordinary stale copy again
		deaf.reconnect()
		redistest.Eventually(t, "the broadcast", func() bool { return reader.down("/a").Header().Get("Snowshed-Degraded") != "" })
		late := f.join()
		late.background = true
		for _, in := range []*instance{writer, reader, deaf, late} {
			in.wantStandIn("/a", "1")
		}
		late.wantBody("/a", "2")

		writer.invalidate("a")
		writer.wantNoStandIn("/a")
	})
}

func TestAFailedWriteIsASoftInvalidationToTheFirstRelease(t *testing.T) {
	eachFleet(t, forHours, func(t *testing.T, f *fleet) {
		writer := f.join()
		heard := f.redis.Subscribe(t.Context(), writer.link.Channel("tags"))
		defer heard.Close()
		if _, err := heard.Receive(t.Context()); err != nil {
			t.Fatal(err)
		}
		writer.failWrite("a")
		var sender, kind string
		var stamp, born, hard, soft int64
		message, err := heard.ReceiveMessage(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		_, _ = fmt.Sscan(message.Payload, &sender, &kind, &stamp)
		version := f.redis.Get(t.Context(), f.onlyKey("v")).Val()
		_, _ = fmt.Sscanf(version, "%d:%d:%d", &born, &hard, &soft)
		if kind != "soft" || version != fmt.Sprintf("%d:0:%d", born, stamp) {
			t.Errorf("the broadcast is %q and the version %q", message.Payload, version)
		}
	})
}

func TestAfterAFailedWrite(t *testing.T) {
	inBubble(t, "others are told that the copy is degraded", func(t *testing.T) {
		p := forHours
		p.AllowNoCache = true
		s := newSite(t, p, slowly(numbered))
		s.get("/a")
		s.cache.Invalidate(t.Context(), change{FailedPaths: []string{"/a"}})
		leader := s.lead("/a")
		wantHeaders(t, s.wantBody("/a", "1", "Cache-Control: max-stale").Header(), "Snowshed-Degraded: refreshing")
		want(t, http.StatusOK, "2", leader())
	})
	inBubble(t, "a rebuild from before it is not joined", func(t *testing.T) {
		s := newSite(t, forHours, slowly(numbered))
		leader := s.lead("/a")
		s.failWrite("a")
		s.wantBody("/a", "2")
		leader()
	})
	inBubble(t, "repeats catch a late commit and remove nothing", func(t *testing.T) {
		s := newSite(t, forHours, numbered)
		s.cache.Invalidate(t.Context(), change{FailedTags: []string{"a"}, AgainAfter: 8 * time.Second})
		time.Sleep(5 * time.Second)
		s.get("/a")
		time.Sleep(5 * time.Second)
		s.wantStandIn("/a", "1")
	})
}

func TestWriteThroughThatFailsLeavesTheCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, ctx := newCache(t, httpcache.Config{}), t.Context()
		item := httpcache.Item{Key: "k", Lifetime: forHours.Lifetime}
		gives := func(n int, err error) func(context.Context) (int, error) {
			return func(context.Context) (int, error) { time.Sleep(time.Second); return n, err }
		}
		wantRead := func(load func(context.Context) (int, error), want int) {
			t.Helper()
			if got, err := httpcache.ReadThrough(ctx, cache, item, load); got != want || err != nil {
				t.Errorf("read %d, %v, want %d", got, err, want)
			}
		}
		wantRead(gives(1, nil), 1)

		refused := item
		refused.Guard = func(context.Context, bool, func(context.Context) error) error { return errOpen }
		if _, err := httpcache.WriteThrough(ctx, cache, refused, gives(2, nil)); !errors.Is(err, errOpen) {
			t.Errorf("a refused write returned %v", err)
		}
		wantRead(gives(9, nil), 1)

		_, _ = httpcache.WriteThrough(ctx, cache, item, gives(2, errOpen))
		for _, load := range []struct {
			err  error
			want int
		}{{errOpen, 1}, {nil, 2}} {
			go wantRead(gives(2, load.err), load.want)
			synctest.Wait()
			wantRead(gives(9, nil), load.want) // it waits, since a value cannot be marked as degraded
		}
	})
}

func TestAnInvalidationThatWaitedForRedisSparesNewerCopies(t *testing.T) {
	eachFleet(t, forHours, func(t *testing.T, f *fleet) {
		writer, hearer, deaf := f.join(), f.join(), f.join()
		all := []*instance{writer, hearer, deaf}
		for _, in := range all {
			in.cutOff()
			in.get("/old")
		}
		writer.invalidate("new", "old")
		time.Sleep(time.Second) // longer than a broadcast takes
		for _, in := range all {
			in.get("/new")
			in.get("/again")
		}
		writer.invalidate("again")

		hearer.reconnect()
		hearer.down("/old") // it is checked before the writer is back
		writer.reconnect()
		deaf.reconnect()
		redistest.Eventually(t, "the broadcast", func() bool { return hearer.down("/old").err != nil })
		for i, in := range all {
			in.wantNoStandIn("/old")
			redistest.Eventually(t, "the later write", func() bool { return in.down("/again").err != nil })
			want(t, http.StatusOK, fmt.Sprint(4+2*i), in.down("/new").reply)
		}
	})
}

func TestInvalidationsLostInARestartDoNotLeaveFreshCopies(t *testing.T) {
	t.Parallel()
	f := newFleet(t, redistest.Real(t), forHours)
	writer, survivor := f.join(), f.join()
	survivor.get("/a")
	survivor.get("/b")
	writer.cutOff()
	survivor.cutOff()
	writer.invalidate("a", "b")
	if err := writer.cache.Shutdown(t.Context()); err == nil {
		t.Fatal("the invalidations were sent")
	}

	f.join().wantStandIn("/a", "1")
	survivor.reconnect()
	redistest.Eventually(t, "the survivor's copy to be demoted", func() bool { return survivor.down("/b").Header().Get("Snowshed-Degraded") != "" })
	survivor.wantBody("/b", "3")
}

func TestAWithdrawalNeedsNoRedis(t *testing.T) {
	eachFleet(t, forHours, func(t *testing.T, f *fleet) {
		one, other := f.join(), f.join()
		one.get("/a")
		other.wantBody("/a", "1")
		one.cutOff()
		one.expire("a")
		f.source.handle = thenAnswers(http.StatusNotFound)
		want(t, http.StatusNotFound, "2", one.get("/a"), one.get("/a"))

		one.reconnect()
		redistest.Eventually(t, "the copy to go", func() bool { return other.down("/a").Body.String() != "1" })
		f.join().wantNoStandIn("/a")
	})
}
