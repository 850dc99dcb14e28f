package client

import (
	"crypto/sha256"
	"net/http"
	"strings"

	"github.com/snowshed/snowshed/internal/pattern"
)

// Request is a request with what it takes to read keys from it.
type Request struct {
	HTTP    *http.Request
	Proxies *Proxies
	// Router holds the path parameters. If it is nil, they are read from Path by Match.
	Router interface{ Param(name string) string }
	Match  *pattern.Match
	Path   string
	// Visitor names the holder of a waiting room's pass.
	Visitor string

	origin   origin
	resolved bool
	address  string
}

// Param returns a path parameter, decoded exactly once.
func (r *Request) Param(name string) string {
	if r.Router != nil {
		return r.Router.Param(name)
	}
	return r.Match.Param(r.Path, name)
}

// WithoutRouter returns a copy that can be used after the framework has reused its own objects.
func (r Request) WithoutRouter() Request {
	if r.Router != nil {
		r.Router, r.Path = nil, r.HTTP.URL.EscapedPath()
	}
	return r
}

func (r *Request) from() *origin {
	if !r.resolved {
		r.origin, r.resolved = r.Proxies.resolve(r.HTTP), true
	}
	return &r.origin
}

// Within reports whether the client's address is known to be in one of the ranges.
func (r *Request) Within(ranges Ranges) bool {
	return len(ranges) > 0 && !r.from().unsure && ranges.contain(r.from().addr)
}

// Address returns the key of the client's address.
func (r *Request) Address() string {
	if r.address == "" {
		r.Proxies.warnOfProxy(r.HTTP)
		r.address = r.from().key()
	}
	return r.address
}

// Caller returns the key of the request's identity, or else that of its address.
func (r *Request) Caller() string {
	if key := IdentityKey(r.HTTP.Context()); key != "" {
		return key
	}
	return r.Address()
}

// Key returns the key that s selects. A request without the value counts by its address.
func (r *Request) Key(s Selector) string {
	var value string
	switch s.Kind {
	case "global":
		return ""
	case "identity":
		return r.Caller()
	case "ip":
	case "visitor":
		value = r.Visitor
	case "custom":
		value = s.Func(r.HTTP)
	case "param":
		value = r.Param(s.Name)
	case "cookie":
		value = soleCookie(r.HTTP, s.Name)
	default:
		value = s.Value(r.HTTP)
	}
	if value == "" {
		return r.Address()
	}
	return s.KeyOf(value)
}

// ValueKey keeps a client's text apart from addresses, and short.
func ValueKey(value string) string {
	const longest = 128
	if len(value) > longest {
		sum := sha256.Sum256([]byte(value))
		return "#" + string(sum[:])
	}
	return "=" + value
}

// Selector names one value of a request, as in "header:X-Api-Key".
type Selector struct {
	Kind, Name string
	// Func gives the value if Kind is "custom".
	Func func(*http.Request) string
}

// ParseSelector reads a selector that the config's check has passed.
func ParseSelector(text string) Selector {
	kind, name, _ := strings.Cut(text, ":")
	return Selector{Kind: kind, Name: name}
}

// Value is the selected one, as a handler would read it; "" if there is none.
func (s Selector) Value(r *http.Request) string {
	switch s.Kind {
	case "identity":
		return IdentityOf(r.Context()).ID
	case "header":
		if s.Name == "Host" {
			return r.Host
		}
		return r.Header.Get(s.Name)
	case "cookie":
		if cookie, err := r.Cookie(s.Name); err == nil {
			return cookie.Value
		}
	case "query":
		return r.URL.Query().Get(s.Name)
	}
	return ""
}

// KeyOf returns the key that s would select from a request that had this value.
func (s Selector) KeyOf(value string) string {
	switch {
	case s.Kind == "global":
		return ""
	case s.Kind == "ip":
		if address, ok := AddressKey(value); ok {
			return address
		}
	case s.isAuthorization():
		value = oneSpelling(value)
	case s.Kind == "cookie":
		value = oneEscaping(value)
	}
	return ValueKey(value)
}
