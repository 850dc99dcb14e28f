package message

import (
	"crypto/sha256"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/snowshed/snowshed/gateway/internal/client"
)

// A CredentialReader sums up a request's credentials quickly enough for every
// request. It is safe for concurrent use.
//
// They are its credential headers, its cookies but for those of analytics, and
// its TLS client certificate. The host and a header that names a tenant go with
// them, since one token may stand for another user at another site. What is made anew
// for each request does not: a signature, a CSRF header, or a user's XSRF-TOKEN cookie.
type CredentialReader struct {
	listed Credentials
	roles  *xsync.Map[string, role]
}

// Clients can invent names without end.
const maxKnownNames, longestKnownName = 1024, 64

// Reader returns a reader that also counts what c lists.
func (c Credentials) Reader() *CredentialReader {
	return &CredentialReader{listed: c, roles: xsync.NewMap[string, role]()}
}

// Presented is what a request has shown of who sent it.
type Presented struct {
	// Digest is equal for two requests only if they have the same credentials.
	Digest [sha256.Size]byte
	// Header says that a header or a certificate is among them, and Session that a cookie
	// is listed or named like a session. Cookies says that there are any.
	Header, Session, Cookies bool
}

// Any reports whether there are credentials.
func (p *Presented) Any() bool { return p.Header || p.Cookies }

// Personal reports whether they are plainly one person's, as theme=dark is not.
func (p *Presented) Personal() bool { return p.Header || p.Session }

func (c *CredentialReader) roleOf(name string) role {
	found, ok := c.roles.Load(name)
	if ok {
		return found
	}
	switch {
	case slices.Contains(c.listed.Headers, name):
		found = credential
	case name == "X-Forwarded-Host":
		found = tenant
	default:
		found = roleOf(name)
	}
	if c.roles.Size() >= maxKnownNames {
		c.roles.Clear()
	}
	if len(name) <= longestKnownName {
		c.roles.Store(name, found)
	}
	return found
}

// Read sums up r's credentials.
func (c *CredentialReader) Read(r *http.Request) (p Presented) {
	var room [512]byte
	all := c.appendHeaders(room[:0], r, &p)
	all = c.appendCookies(all, r, &p)
	if p.Any() {
		p.Digest = sha256.Sum256(all.Add(strings.ToLower(r.Host)))
	}
	return p
}

// Session names what a logout ends: all requests with the same credential headers and session
// cookies. Other cookies count only if one of them may be the session. It is empty if r has no credentials.
func (c *CredentialReader) Session(r *http.Request) string {
	return sessionOf(c.sessionParts(r))
}

// Shorter returns the Session that r would have without each one of its credentials.
// A logout often carries one more than other requests do, such as a refresh token.
func (c *CredentialReader) Shorter(r *http.Request) (sessions []string) {
	const most = 8
	if parts := c.sessionParts(r); len(parts) > 1 && len(parts) <= most {
		for i := range parts {
			sessions = append(sessions, sessionOf(slices.Concat(parts[:i], parts[i+1:])))
		}
	}
	return sessions
}

func sessionOf(parts []string) string {
	if len(parts) == 0 {
		return ""
	}
	sum := sha256.Sum256(Fields{}.Add(parts...))
	return string(sum[:])
}

// sessionParts are in sorted order.
func (c *CredentialReader) sessionParts(r *http.Request) (parts []string) {
	// Another header may be one that all users share, such as a service mesh's, beside a session cookie of any name.
	isKnown := c.Read(r).Session || strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ")
	for name, values := range r.Header {
		if c.roleOf(name) == credential && len(values) > 0 {
			parts = append(parts, string(Fields{}.Add(name).Add(values...)))
		}
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		parts = append(parts, string(Fields{}.Add(":tls", string(r.TLS.PeerCertificates[0].Raw))))
	}
	for _, pair := range c.listed.cookies(r) {
		if role := c.roleOfCookie(pair); role == credential || role == unknown && !isKnown {
			parts = append(parts, string(Fields{}.Add("Cookie", pair)))
		}
	}
	slices.Sort(parts)
	return parts
}

func (c *CredentialReader) appendHeaders(to Fields, r *http.Request, p *Presented) Fields {
	var room [8]string
	names := room[:0]
	for name, values := range r.Header {
		if role := c.roleOf(name); (role == credential || role == tenant) && len(values) > 0 {
			names, p.Header = append(names, name), p.Header || role == credential
		}
	}
	slices.Sort(names)
	for _, name := range names {
		for _, value := range r.Header[name] {
			to = to.Add(name, value)
		}
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		to, p.Header = to.Add(":tls", string(r.TLS.PeerCertificates[0].Raw)), true
	}
	return to
}

func (c *CredentialReader) appendCookies(to Fields, r *http.Request, p *Presented) Fields {
	var room [128]byte
	proofs := Fields(room[:0])
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			pair = strings.TrimSpace(pair)
			switch role := c.roleOfCookie(pair); role {
			case incidental:
			case proof:
				proofs, p.Cookies = proofs.Add("Cookie", pair), true
			default:
				to, p.Cookies, p.Session = to.Add("Cookie", pair), true, p.Session || role == credential
			}
		}
	}
	if p.Personal() {
		return to
	}
	return append(to, proofs...)
}

func (c *CredentialReader) roleOfCookie(pair string) role {
	switch {
	case pair == "" || !c.listed.covers(pair):
		return incidental
	case len(c.listed.Cookies) > 0:
		return credential
	}
	// No header's name has an equals sign, so the two share one table.
	end := strings.IndexByte(pair, '=') + 1
	found, ok := c.roles.Load(pair[:end])
	if !ok {
		if end == 0 {
			return unknown
		}
		found = roleOfCookie(cookieName(pair))
		if end <= longestKnownName && c.roles.Size() < maxKnownNames {
			c.roles.Store(strings.Clone(pair[:end]), found)
		}
	}
	if (found == incidental || found == proof) && strings.Contains(pair, ",") { // some parsers begin another cookie there
		return unknown
	}
	return found
}

// passedOn are the headers that a session may be tied to, and that cannot make it another user's.
var passedOn = []string{"User-Agent", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-Ip"}

// Only returns a GET of / that has r's credentials and little else. So whatever
// answers it gives one answer for all requests of one Digest.
func (c *CredentialReader) Only(r *http.Request) *http.Request {
	only := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Path: "/"}, RequestURI: "/", Host: r.Host, RemoteAddr: r.RemoteAddr, TLS: r.TLS,
		Header: http.Header{"Accept": {"application/json"}}, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Body: http.NoBody,
	}
	for name, values := range r.Header {
		if role := c.roleOf(name); role == credential || role == tenant || slices.Contains(passedOn, name) {
			only.Header[name] = slices.Clone(values)
		}
	}
	cookies := slices.DeleteFunc(c.listed.cookies(r), func(pair string) bool { return c.roleOfCookie(pair) == incidental })
	if len(cookies) > 0 {
		only.Header.Set("Cookie", strings.Join(cookies, "; "))
	}
	return only
}

// With returns c with a header or a cookie that is known to be a credential.
func (c Credentials) With(s client.Selector) Credentials {
	if s.Kind == "header" {
		c.Headers = append(slices.Clip(c.Headers), s.Name)
	} else if len(c.Cookies) > 0 {
		c.Cookies = append(slices.Clip(c.Cookies), s.Name)
	}
	return c
}
