package responsecache

import (
	"context"
	"net/http"
	"sync"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

var (
	// ErrInterrupted, when an Origin's error matches it, says that the failure
	// may be that one call's alone, so that a request that waited for it tries once more.
	ErrInterrupted = store.ErrInterrupted
	// ErrOverdue means that another request's rebuild outlasted Policy.Patience.
	ErrOverdue = store.ErrOverdue
	// ErrRefreshing is why a stale copy is served while another request rebuilds it.
	ErrRefreshing error = reason("refreshing")
	// ErrServerError means that the Origin answered 5xx, or that its body was cut off.
	ErrServerError error = reason("backend-error")
)

// Origin is what answers one request when the cache cannot. If it also has a
// method Screen(context.Context) error, that is called when memory has no copy,
// before Redis is asked, and its error is Serve's.
type Origin interface {
	// Tags name what the response will be made from.
	Tags() []string
	// Fetch writes the response to w. ctx ends when the client leaves; r's own
	// context may last longer, for the sake of requests that wait for this one.
	// An error voids what was written. If a stale copy is served instead, the
	// error's text is sent as Snowshed-Degraded, unless it is a Reasoner.
	Fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, attempt Attempt) error
	// Detach returns an Origin that may be called after the request has
	// returned, or nil. With nil, stale copies are refreshed in the foreground.
	Detach() Origin
}

// Attempt tells an Origin what depends on its answer. Its methods are for a Gate.
type Attempt struct {
	// HasCopy says that the client gets a stale copy if Fetch fails, so Fetch
	// should fail instead of waiting.
	HasCopy bool
	// Stores says that the response may be stored, so Fetch should fail unless it is whole.
	Stores bool
	// Needless says, in Route.Shadow, that a copy would have answered.
	Needless bool

	call originCall
}

// Middleware caches next's responses. next can tag them with AddTags.
func (rt *Route) Middleware(next http.Handler) http.Handler {
	var origin Origin = handlerOrigin{next}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := rt.Serve(r.Context(), w, r, origin); err != nil {
			w.Header().Set("Cache-Control", "no-store")
			http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
		}
	})
}

type handlerOrigin struct{ http.Handler }

func (handlerOrigin) Tags() []string { return nil }
func (handlerOrigin) Detach() Origin { return nil }

func (o handlerOrigin) Fetch(_ context.Context, w http.ResponseWriter, r *http.Request, attempt Attempt) (err error) {
	if attempt.HasCopy { // a proxy reports a body that was cut off by aborting
		defer func() {
			if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
				err = errCutOff
			} else if cause != nil {
				panic(cause)
			}
		}()
	}
	o.ServeHTTP(w, r)
	return nil
}

// tagsHeader is AddTags for handlers in other processes. It never reaches a client.
const tagsHeader = "Snowshed-Tags"

// AddTags tags the response that is being made under ctx, as a listing names
// the products on it. It does nothing if that response is not being cached. A
// response with more than 1,024 tags is not stored.
func AddTags(ctx context.Context, tags ...string) {
	if list, ok := ctx.Value(tagListKey{}).(*tagList); ok {
		list.add(tags...)
	}
}

type tagListKey struct{}

type tagList struct {
	mu   sync.Mutex
	tags map[store.Tag]struct{}
}

func (l *tagList) add(names ...string) { l.addHashed(namedTags(names)) }

func (l *tagList) addFrom(h http.Header) {
	for name := range rfc9111.Members(h[tagsHeader]) {
		l.add(name)
	}
	delete(h, tagsHeader)
}

func (l *tagList) addHashed(tags []store.Tag) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range tags {
		if l.tags == nil {
			l.tags = map[store.Tag]struct{}{}
		}
		if len(l.tags) <= store.MaxTags {
			l.tags[t] = struct{}{}
		}
	}
}

// list reports false if there are too many.
func (l *tagList) list() (tags []store.Tag, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for t := range l.tags {
		tags = append(tags, t)
	}
	return tags, len(tags) <= store.MaxTags
}
