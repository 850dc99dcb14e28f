package responsecache

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// storeLegacy stores a response to r as the first release did, under the plain key or a variant's.
func storeLegacy(t *testing.T, rt *Route, r *http.Request, asVariant bool, status int, h http.Header, body string) {
	variant := rfc9111.VariantOf(r.Header, rfc9111.VaryNames(h))
	head := encodeHead(status, h, r.Header, storage{}, madeUnder{}, len(body))[1+binary.Size(madeUnder{}):]
	copy(head[binary.Size(headRecord{})-len(variant):], variant[:])
	q := rt.storeQuery((&lookup{route: rt, r: r}).keyAfter([]byte(rt.legacyPrefix)), nil)
	if asVariant {
		q.Key += "\r" + string(variant[:])
	}
	q.Load = func(context.Context, *store.Attempt) (*store.Value, error) {
		return &store.Value{Head: head, Body: []byte(body), Life: store.Life{Fresh: time.Hour}}, nil
	}
	if _, err := rt.cache.store.Fetch(t.Context(), &q); err != nil {
		t.Fatal(err)
	}
}

func TestCopiesOfTheFirstReleaseAreHits(t *testing.T) {
	cache, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cache.Shutdown(context.Background()) }()
	rt, err := cache.Route("a", Policy{Lifetime: Lifetime{TTL: time.Hour}})
	if err != nil {
		t.Fatal(err)
	}
	get := func(path, accept, language string) *http.Request {
		r := httptest.NewRequest(http.MethodGet, path, nil)
		r.Header = http.Header{"Accept-Encoding": {accept}, "Accept-Language": {language}, "X-Forwarded-Proto": {"https"}}
		return r
	}
	storeLegacy(t, rt, get("/a", "gzip, br", ""), false, 200, http.Header{"Content-Encoding": {"gzip"}}, "gzip")
	storeLegacy(t, rt, get("/a", "identity", ""), true, 200, http.Header{"Vary": {"Accept-Encoding"}}, "plain")
	both := http.Header{"Vary": {"Accept-Encoding, Accept-Language"}}
	storeLegacy(t, rt, get("/b", "gzip", "en"), false, 200, both, "en")
	storeLegacy(t, rt, get("/b", "gzip", "de"), true, 200, both, "de")
	storeLegacy(t, rt, get("/loop", "", ""), false, 301, http.Header{"Location": {"https://example.com/loop"}}, "loop")
	storeLegacy(t, rt, get("/moved", "", ""), false, 301, http.Header{"Location": {"https://example.com/a"}}, "moved")

	h := rt.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "new") }))
	for _, c := range [][4]string{
		{"/a", "gzip, br", "", "gzip"}, {"/a", "deflate, gzip", "", "gzip"}, {"/a", "identity", "", "plain"},
		{"/b", "gzip", "en", "en"}, {"/b", "gzip", "de", "de"}, {"/b", "gzip", "fr", "new"},
		{"/loop", "", "", "new"}, {"/moved", "", "", "moved"},
	} {
		w := httptest.NewRecorder()
		if h.ServeHTTP(w, get(c[0], c[1], c[2])); w.Body.String() != c[3] {
			t.Errorf("%q got %q", c, w.Body)
		}
	}
}
