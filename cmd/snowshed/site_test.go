package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyATrustedProxyNamesTheSiteToTheCache(t *testing.T) {
	f := &forwarder{}
	f.trust([]string{"10.0.0.0/8"})
	chain := f.withoutForgedSite(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.Header) }))
	for peer, want := range map[string]string{
		"10.0.0.1:1":  "map[Forwarded:[host=a] X-Forwarded-For:[192.0.2.9] X-Forwarded-Host:[a]]",
		"192.0.2.1:1": "map[Forwarded:[for=unknown] X-Forwarded-For:[192.0.2.9]]",
	} {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.RemoteAddr, r.Header = peer, http.Header{"Forwarded": {"host=a"}, "X-Forwarded-For": {"192.0.2.9"}, "X-Forwarded-Host": {"a"}}
		if chain.ServeHTTP(w, r); w.Body.String() != want {
			t.Errorf("from %s the chain saw %s, want %s", peer, w.Body, want)
		}
	}
}
