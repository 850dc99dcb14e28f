package message

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/client"
)

// Credentials names what tells one user from another, besides the headers and cookies whose names say so.
type Credentials struct {
	Headers []string
	// Cookies is empty if every cookie may.
	Cookies []string
}

// Sender is who sent a write, as far as the gateway can tell.
//
// Two requests that differ in X-Auth-Token or X-Tenant come from two callers.
// Two that differ only in X-Retry-Count come from one. If they differ in X-Flavor,
// only the backend knows. So a request is described in two parts: what surely
// names its caller, and what may.
type Sender struct {
	// Caller is the identity, or else the credentials, or else the address; and the tenant.
	Caller string
	// Unsure is all else by which a backend may tell users apart.
	Unsure string
	// Guest says that Caller is an address, which others may share.
	Guest bool
}

// Sender describes who sent r.
func (c Credentials) Sender(r *client.Request) Sender { return c.sender(r, true) }

// SenderByHeaders is Sender, except that no cookie counts beside a credential header.
func (c Credentials) SenderByHeaders(r *client.Request) Sender { return c.sender(r, false) }

func (c Credentials) sender(r *client.Request, allCookies bool) Sender {
	h := c.sortHeaders(r)
	if id := client.IdentityOf(r.HTTP.Context()).ID; id != "" { // it outlasts a token that is renewed between two tries
		return Sender{Caller: string(Fields{}.Add("identity", id, string(h.tenant))), Unsure: string(h.unknown)}
	}
	var cookies, sessions, others []string
	if allCookies || len(h.credentials) == 0 {
		cookies = c.cookies(r.HTTP)
	}
	for _, pair := range cookies {
		switch role := roleOfCookie(cookieName(pair)); {
		case len(c.Cookies) > 0, role == credential:
			sessions = append(sessions, pair)
		case role != incidental:
			others = append(others, pair)
		}
	}
	if len(h.credentials)+len(sessions) > 0 {
		return Sender{
			Caller: string(Fields{}.Add("credentials", string(h.credentials), string(h.tenant)).Add(sessions...)),
			Unsure: string(Fields{}.Add(string(h.unknown)).Add(others...)),
		}
	}
	unsure := string(Fields{}.Add(string(h.unknown), string(h.proofs)))
	if len(cookies) > 0 { // any of them may be the session
		return Sender{Caller: string(Fields{}.Add("cookies", string(h.tenant)).Add(cookies...)), Unsure: unsure}
	}
	return Sender{Caller: string(Fields{}.Add("address", r.Address(), string(h.tenant))), Unsure: unsure, Guest: true}
}

// sortedHeaders holds the names and values of a request's headers, by their role.
type sortedHeaders struct{ credentials, tenant, proofs, unknown Fields }

func (c Credentials) sortHeaders(r *client.Request) (h sortedHeaders) {
	for _, name := range slices.Sorted(maps.Keys(r.HTTP.Header)) {
		role := credential
		if !slices.Contains(c.Headers, name) {
			role = roleOf(name)
		}
		for _, value := range r.HTTP.Header[name] {
			if value == "" {
				continue
			}
			switch role {
			case credential:
				h.credentials = h.credentials.Add(name, value)
			case tenant:
				h.tenant = h.tenant.Add(name, value)
			case proof:
				h.proofs = h.proofs.Add(name, value)
			case unknown:
				h.unknown = h.unknown.Add(name, value)
			case incidental:
			}
		}
	}
	if tls := r.HTTP.TLS; tls != nil && len(tls.PeerCertificates) > 0 {
		certificate := string(tls.PeerCertificates[0].Raw)
		if peer, _ := client.AddressKey(r.HTTP.RemoteAddr); peer == r.Address() {
			h.credentials = h.credentials.Add("", certificate)
		} else { // it is that of a proxy, which has many clients
			h.unknown = h.unknown.Add("", certificate)
		}
	}
	return h
}

// Of returns Authorization, X-Api-Key and c's headers and cookies as one text,
// which is empty if r has none. Stored records are named by it, so it must not change.
func (c Credentials) Of(r *http.Request) string {
	var all Fields
	for _, name := range c.listed() {
		for _, value := range r.Header[name] {
			all = all.Add(name, value)
		}
	}
	return string(all.Add(c.cookies(r)...))
}

// OfIsComplete reports whether Of holds all that is known to name r's caller.
func (c Credentials) OfIsComplete(r *http.Request) bool {
	for name := range r.Header {
		if role := roleOf(name); (role == credential || role == tenant) && !slices.Contains(c.listed(), name) {
			return false
		}
	}
	return r.TLS == nil || len(r.TLS.PeerCertificates) == 0
}

func (c Credentials) listed() []string {
	return slices.Concat([]string{"Authorization", "X-Api-Key"}, c.Headers)
}

// cookies returns those that may be credentials, as name=value, in the order of their names.
// Request.Cookies is no use here: it skips cookies that other parsers accept.
func (c Credentials) cookies(r *http.Request) (pairs []string) {
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if pair = strings.TrimSpace(pair); pair != "" && c.covers(pair) {
				pairs = append(pairs, pair)
			}
		}
	}
	slices.SortStableFunc(pairs, func(a, b string) int { return strings.Compare(cookieName(a), cookieName(b)) })
	return pairs
}

// covers also looks behind commas, at which some parsers begin a cookie.
func (c Credentials) covers(pair string) bool {
	for part := range strings.SplitSeq(pair, ",") {
		if len(c.Cookies) == 0 || slices.ContainsFunc(c.Cookies, func(name string) bool { return strings.EqualFold(name, cookieName(part)) }) {
			return true
		}
	}
	return false
}

func cookieName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name)
}
