package identify

import (
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/httpcache"
)

// SetOwners tells a route's cache whose copy each request may have. per is the
// route's, and identifies says that the gateway has a Source.
func SetOwners(p *httpcache.Policy, per string, identifies bool, reader *message.CredentialReader) {
	identified := func(r *http.Request) bool { return client.IdentityKey(r.Context()) != "" }
	p.Identified = identified
	switch per {
	case "":
		if identifies && p.Public {
			// What was stored behind authentication must not go to guests once the gateway stands in front of it.
			p.Member, p.Revision = identified, p.Revision+" members"
		}
		return
	case "credentials":
		p.ShareAnonymous = true
		p.Identified = func(r *http.Request) bool { return identified(r) || new(reader.Read(r)).Any() }
		p.Per = func(r *http.Request) string {
			if who := client.VouchedIn(r.Context()); who != nil {
				return who.Owner
			}
			shown, id := reader.Read(r), client.IdentityOf(r.Context()).ID
			if !shown.Any() && id == "" {
				return ""
			}
			return string(shown.Digest[:]) + id
		}
		p.OwnCookies = true
	default:
		owners := client.NewOwners(client.ParseSelector(per), p.CredentialHeaders, p.CredentialCookies)
		p.Per, p.Identified = owners.Of, func(r *http.Request) bool { return identified(r) || owners.Mentioned(r) }
	}
	p.Personal = func(r *http.Request) bool { return identified(r) || new(reader.Read(r)).Personal() }
}

// AddSessions gives a session cookie that the Source does not know its own copies, under per: identity.
// The path that is asked is often an API's, which takes tokens, while the pages take cookies.
func AddSessions(p *httpcache.Policy, reader *message.CredentialReader) {
	ofIdentity := p.Per
	p.Per = func(r *http.Request) string {
		if owner := ofIdentity(r); owner != "" {
			return owner
		}
		if shown := reader.Read(r); shown.Session && !shown.Header {
			return "\x00" + string(shown.Digest[:])
		}
		return ""
	}
}
