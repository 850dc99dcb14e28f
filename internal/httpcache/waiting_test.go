package httpcache_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/redistest"
)

// holdLease plays an instance that is rebuilding a key.
func (f *fleet) holdLease(key, owner string) {
	f.redis.Set(f.t.Context(), key, "9999999999999999:"+owner, time.Minute)
}

// leaseOf learns the name of target's lease by watching a rebuild, which then fails.
func (f *fleet) leaseOf(in *instance, target string) (key string) {
	handle := f.source.handle
	f.source.handle = func(w http.ResponseWriter, _ *http.Request, _ int) {
		key = f.onlyKey("l")
		w.WriteHeader(http.StatusInternalServerError)
	}
	in.get(target)
	f.source.handle = handle
	return key
}

// awaitPolls returns once a waiting request has asked for the lease again.
func (in *instance) awaitPolls() {
	calls := in.link.Status().Calls
	redistest.Eventually(in.t, "the waiter to ask again", func() bool { return in.link.Status().Calls > calls+12 })
}

func TestCopyInvalidatedDuringTheWaitIsNotRevalidated(t *testing.T) {
	eachFleet(t, policy{}, func(t *testing.T, f *fleet) {
		f.source.handle = func(w http.ResponseWriter, r *http.Request, call int) {
			if addLines(w.Header(), []string{`ETag: "same"`, "Cache-Control: no-cache"}); r.Header.Get("If-None-Match") != "" {
				w.WriteHeader(http.StatusNotModified)
				return
			}
			numbered(w, r, call)
		}
		in := f.join()
		lease := f.leaseOf(in, "/a")
		in.wantBody("/a", "2")
		waiting := f.join()
		f.holdLease(lease, "another")
		waiter := waiting.start(request(http.MethodGet, "/a"))
		waiting.awaitPolls()
		in.invalidate("a")
		waiting.awaitPolls()
		f.redis.Del(t.Context(), lease)
		want(t, 200, "3", waiter())
	})
}

func TestFruitlessRebuildsElsewhereDoNotStarveAnInstance(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		in := f.join()
		lease := f.leaseOf(in, "/a")
		f.holdLease(lease, "first")
		waiter := in.start(request(http.MethodGet, "/a"))
		in.awaitPolls()
		f.holdLease(lease, "second")
		in.awaitPolls()
		in.wantCalls(1)
		f.holdLease(lease, "third")
		want(t, 200, "2", waiter())
	})
}

func TestOnlyAFailedRebuildElsewhereShortensTheNext(t *testing.T) {
	eachFleet(t, forAMinute, func(t *testing.T, f *fleet) {
		first, second := f.join(), f.join()
		for status, wantDeadline := range map[int]string{http.StatusGatewayTimeout: "true", http.StatusForbidden: "false"} {
			reached, resume := make(chan struct{}), make(chan struct{})
			f.source.handle = func(w http.ResponseWriter, r *http.Request, _ int) {
				if r.Header.Get("Referer") != "" {
					close(reached)
					<-resume
					w.WriteHeader(status)
					return
				}
				_, hasDeadline := r.Context().Deadline()
				fmt.Fprint(w, hasDeadline)
			}
			target := fmt.Sprint("/", status)
			leader := first.start(request(http.MethodGet, target, "Referer: first"))
			<-reached
			waiter := second.start(request(http.MethodGet, target))
			second.awaitPolls()
			close(resume)
			want(t, status, "", leader())
			want(t, 200, wantDeadline, waiter())
		}
	})
}
