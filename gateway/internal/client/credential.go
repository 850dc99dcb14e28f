package client

import (
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/snowshed/snowshed/internal/reqheader"
)

// CredentialKeys yields the key of each header, cookie and query parameter of r
// whose name says that it is a credential. "Bearer abc" also gives that of "abc".
func CredentialKeys(r *http.Request) iter.Seq[string] {
	return func(yield func(string) bool) {
		more := true
		found := func(s Selector, value string) { more = more && yield(s.KeyOf(value)) }
		for name, values := range r.Header {
			if reqheader.KindOf(name) != reqheader.Credential {
				continue
			}
			for _, value := range values {
				found(Selector{Kind: "header", Name: name}, value)
				if space := strings.IndexAny(value, " \t"); space > 0 {
					found(Selector{}, strings.TrimSpace(value[space:]))
				}
			}
		}
		for _, line := range r.Header["Cookie"] {
			for pair := range strings.SplitSeq(line, ";") {
				if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); reqheader.IsSessionCookie(name) {
					found(Selector{Kind: "cookie"}, strings.Trim(value, `"`))
				}
			}
		}
		for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
			if name, escaped, _ := strings.Cut(pair, "="); reqheader.IsCredentialParameter(name) {
				value, _ := url.QueryUnescape(escaped) // a handler would not get a malformed one either
				found(Selector{}, value)
			}
		}
	}
}
