package httpcache

import (
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/reqheader"
)

// ownerOf returns whose copy r may have, "" meaning everyone's, or else the
// Cache-Status that says why it has none.
func (rt *Route) ownerOf(r *http.Request, fields fieldSet, query *Query) (owner, bypass string) {
	p := &rt.policy
	switch {
	case query == nil && r.Method != http.MethodGet && r.Method != http.MethodHead:
		return "", "fwd=method"
	case query == nil && r.ContentLength != 0, query != nil && !query.Whole:
		return "", "fwd=bypass; detail=request-body"
	case fields.has(hasUpgrade) && r.Header.Get("Upgrade") != "h2c":
		return "", "fwd=bypass; detail=upgrade"
	case fields.has(hasPrecondition), r.Method == http.MethodPost && fields.has(hasCondition): // to a POST, no condition means 304
		return "", "fwd=bypass; detail=precondition"
	case p.Per != nil:
		owner = p.Per(r)
		if owner == "" && (!p.ShareAnonymous || rt.credentialIn(r, fields) != "") {
			return "", "fwd=bypass; detail=no-per-value"
		}
		if inQuery := p.queryCredentials(r.URL.RawQuery); inQuery != "" {
			owner += "\n" + inQuery // no query holds a newline
		}
	case p.Member != nil && p.Member(r):
		owner = "member"
	case !p.Public:
		if name := rt.credentialIn(r, fields); name != "" {
			if name != notAHeader {
				rt.splits.counts.Add(bypassMark + name)
			}
			return "", "fwd=bypass; detail=credentials"
		}
	}
	return owner, ""
}

// notAHeader is the name of a TLS client certificate, of a query parameter, or of what Policy.Identified reports.
const notAHeader = "-"

// credentialIn returns the header that holds one of r's credentials, or "" if it has none.
func (rt *Route) credentialIn(r *http.Request, fields fieldSet) string {
	p := &rt.policy
	if fields.has(hasCredential) {
		for name := range r.Header {
			if rt.fieldOf(name).has(hasCredential) {
				return name
			}
		}
	}
	switch {
	case fields.has(hasCookie) && !p.OwnCookies && p.hasCredentialCookie(r):
		return "Cookie"
	case r.TLS != nil && len(r.TLS.PeerCertificates) > 0, p.queryCredentials(r.URL.RawQuery) != "", p.Identified != nil && p.Identified(r):
		return notAHeader
	}
	return ""
}

func (p *Policy) hasCredentialCookie(r *http.Request) bool {
	// Request.Cookie is no use here: it skips cookies that other parsers accept.
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.FieldsFuncSeq(line, func(c rune) bool { return c == ';' || c == ',' }) {
			name, _, _ := strings.Cut(pair, "=")
			if p.isCredentialCookie(strings.TrimSpace(name)) {
				return true
			}
		}
	}
	return false
}

func (p *Policy) isCredentialCookie(name string) bool {
	return len(p.CredentialCookies) == 0 ||
		slices.ContainsFunc(p.CredentialCookies, func(credential string) bool { return strings.EqualFold(name, credential) })
}

// markedPersonal reports whether outer middleware has made a response one
// user's own, as CSRF middleware does with a token that the handler repeats.
// A route that says who shares its copies knows better.
func (p *Policy) markedPersonal(owner string, h, outer http.Header) bool {
	if p.Public || owner != "" {
		return false
	}
	d := rfc9111.ParseDirectives(h)
	if p.directives(h).Targeted { // the handler's own Cache-Control is for browsers
		d = rfc9111.ParseDirectives(outer)
	}
	return d.Private || d.NoStore || slices.ContainsFunc(h["Set-Cookie"], func(cookie string) bool {
		name, _, _ := strings.Cut(cookie, "=")
		return !strings.HasPrefix(name, reqheader.RoomCookiePrefix) && p.isCredentialCookie(strings.TrimSpace(name))
	})
}
