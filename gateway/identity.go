package gateway

import (
	"context"
	"crypto/sha256"
	"net/http"
	"strings"
)

// Identity is who the application's own authentication says that a client is.
type Identity struct {
	// ID is the value of the "identity" key in limits and caches. A request
	// that has one counts as having credentials.
	ID string
	// Plan picks a rate from a limit's Plans.
	Plan string
}

type identityKey struct{}

// WithIdentity returns a context for the rest of an authenticated request.
func WithIdentity(ctx context.Context, who Identity) context.Context {
	return context.WithValue(ctx, identityKey{}, who)
}

func identityOf(ctx context.Context) Identity {
	who, _ := ctx.Value(identityKey{}).(Identity)
	return who
}

// selector names one value of a request, as in "header:X-Api-Key".
type selector struct{ kind, name string }

func parseSelector(text string) selector {
	kind, name, _ := strings.Cut(text, ":")
	return selector{kind, name}
}

// value is the selected one, as a handler would read it; "" if there is none.
func (s selector) value(r *http.Request) string {
	switch s.kind {
	case "identity":
		return identityOf(r.Context()).ID
	case "header":
		if s.name == "Host" {
			return r.Host
		}
		return r.Header.Get(s.name)
	case "cookie":
		if cookie, err := r.Cookie(s.name); err == nil {
			return cookie.Value
		}
	case "query":
		return r.URL.Query().Get(s.name)
	}
	return ""
}

// owner is value for a cache's "per". A value that is sent twice names nobody,
// since the handler may believe the other one.
func (s selector) owner(r *http.Request) string {
	if s.kind == "header" && len(r.Header[s.name]) > 1 || s.kind == "cookie" && len(r.CookiesNamed(s.name)) > 1 {
		return ""
	}
	return s.value(r)
}

// valueKey keeps a client's text apart from addresses, and short.
func valueKey(value string) string {
	const longest = 128
	if len(value) > longest {
		sum := sha256.Sum256([]byte(value))
		return "#" + string(sum[:])
	}
	return "=" + value
}
