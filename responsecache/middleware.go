package responsecache

import (
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/internal/httpcache"
)

// Middleware caches next's responses. next can tag them with AddTags. If next
// fails there may be a stale copy to send; a request that waited for the one
// that failed gets a 503 if there is none.
func (rt *Route) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if rt.serve(w, r, next).Lost {
			panic(http.ErrAbortHandler) // so that half a response is not taken for a whole one
		}
	})
}

func (rt *Route) serve(w http.ResponseWriter, r *http.Request, next http.Handler) httpcache.Answer {
	lookup := rt.inner.Lookup(r.Context(), w, r, nil, nil)
	if lookup.Hit() {
		return lookup.Send()
	}
	answer, fill, err := lookup.Join(r.Context(), httpcache.Miss{})
	if fill == nil {
		return answer
	}
	if err == nil {
		if answer, err = run(fill, r, next); err == nil {
			return answer
		}
	}
	if fill.Sent() {
		return httpcache.Answer{Lost: true}
	}

	reason := "backend-error"
	if errors.Is(err, httpcache.ErrOverdue) {
		reason = "timeout"
	}
	if answer = fill.Stale(reason); answer.Status == 0 {
		w.Header().Set("Cache-Control", "no-store")
		http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
	}
	return answer
}

func run(fill *httpcache.Fill, r *http.Request, next http.Handler) (_ httpcache.Answer, err error) {
	defer fill.Abandon(httpcache.ErrCutOff) // has an effect only if next panics
	if fill.HasCopy {                       // a proxy reports a body that was cut off by aborting
		defer func() {
			if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				err = httpcache.ErrCutOff
			} else if cause != nil {
				panic(cause)
			}
		}()
	}
	next.ServeHTTP(fill.Begin(r.Context()))
	return fill.Commit(false)
}
