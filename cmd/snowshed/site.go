package main

import (
	"net/http"
	"strings"
)

// withoutForgedSite drops what an untrusted peer says about the site that it
// asked for. The backend will not be told, so it must not split the cache.
func (f *forwarder) withoutForgedSite(chain http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name := range r.Header {
			if name != "Forwarded" && (!strings.HasPrefix(name, "X-Forwarded-") || name == "X-Forwarded-For") {
				continue
			}
			if f.trusts(r.RemoteAddr) {
				break
			}
			if name == "Forwarded" { // it stays, for the warning about a proxy that is not trusted
				r.Header[name] = []string{"for=unknown"}
			} else {
				delete(r.Header, name)
			}
		}
		chain.ServeHTTP(w, r)
	})
}
