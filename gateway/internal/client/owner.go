package client

import (
	"encoding/binary"
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/internal/reqheader"
)

// Owners says whose cached copy a request may have, under a route's "per".
//
// The value that per names may not be what tells users apart: a config may well
// say per: header:Accept-Language for a page behind a login. So the request's
// credentials are part of the owner too. Only an identity that the
// application has made from them stands alone.
type Owners struct {
	per     Selector
	headers []string
	// cookies are those that count. If it is empty all do, or with sessionsOnly those named like a session.
	cookies      []string
	sessionsOnly bool
}

// NewOwners takes the config's credentials.
func NewOwners(per Selector, headers, cookies []string) *Owners {
	o := &Owners{per: per, headers: append([]string{"Authorization", "X-Api-Key"}, headers...), cookies: cookies}
	// Beside a value that is plainly a credential, an unlisted cookie is likely to be an analytics one, which would split every copy.
	isCredential := per.Kind == "cookie" && reqheader.IsSessionCookie(per.Name) ||
		per.Kind == "header" && (slices.Contains(o.headers, per.Name) || reqheader.KindOf(per.Name) == reqheader.Credential)
	o.sessionsOnly = isCredential && len(cookies) == 0
	return o
}

// Of returns "" if r lacks the value, or sends it twice, since the handler may believe the other one.
func (o *Owners) Of(r *http.Request) string {
	s := o.per
	if s.Kind == "header" && len(r.Header[s.Name]) > 1 || s.Kind == "cookie" && len(r.CookiesNamed(s.Name)) > 1 {
		return ""
	}
	if who := VouchedIn(r.Context()); who != nil && s.Kind == "identity" {
		return who.Owner
	}
	value := s.Value(r)
	if value == "" || s.Kind == "identity" {
		return value
	}
	owner := appendPart(make([]byte, 0, 256), value)
	// The cache adds the headers that are credentials only by their names.
	for _, name := range o.headers {
		for _, line := range r.Header[name] {
			owner = appendPart(appendPart(owner, name), line)
		}
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		owner = appendPart(owner, string(r.TLS.PeerCertificates[0].Raw))
	}
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if o.counts(pair) {
				owner = appendPart(owner, strings.TrimSpace(pair))
			}
		}
	}
	return string(owner)
}

// counts also looks behind commas, at which some parsers begin a cookie.
func (o *Owners) counts(pair string) bool {
	for part := range strings.SplitSeq(pair, ",") {
		name, _, _ := strings.Cut(strings.TrimSpace(part), "=")
		switch {
		case o.sessionsOnly && reqheader.IsSessionCookie(name), !o.sessionsOnly && len(o.cookies) == 0:
			return true
		case slices.ContainsFunc(o.cookies, func(listed string) bool { return strings.EqualFold(listed, name) }):
			return true
		}
	}
	return false
}

func appendPart(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

// Mentioned reports whether r has the header or cookie in any form. One that is
// sent twice or is malformed names no owner, but its request is not anonymous.
func (o *Owners) Mentioned(r *http.Request) bool {
	if o.per.Kind == "cookie" {
		return slices.ContainsFunc(r.Header["Cookie"], func(line string) bool { return strings.Contains(line, o.per.Name) })
	}
	return o.per.Kind == "header" && len(r.Header[o.per.Name]) > 0
}
