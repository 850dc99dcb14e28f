package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// access decides who may read the status and who may change things.
type access struct {
	hasToken bool
	digest   [sha256.Size]byte // comparing digests hides the token's length too
	origins  *http.CrossOriginProtection
}

func newAccess(token string) access {
	return access{hasToken: token != "", digest: sha256.Sum256([]byte(token)), origins: http.NewCrossOriginProtection()}
}

func (a access) mayRead(r *http.Request) error {
	switch {
	case a.hasToken:
		return a.checkToken(r)
	case !isLocal(r):
		return problemf(http.StatusForbidden, "no admin token is configured, so the status is shown only on this machine, at localhost or a loopback address")
	}
	return nil
}

func (a access) mayChange(r *http.Request) error {
	switch {
	case !a.hasToken:
		return problemf(http.StatusForbidden, "no admin token is configured, so nothing can be changed")
	case a.origins.Check(r) != nil:
		return problemf(http.StatusForbidden, "changes cannot be made from another site's page")
	}
	return a.checkToken(r)
}

func (a access) checkToken(r *http.Request) error {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	digest := sha256.Sum256([]byte(strings.TrimSpace(token)))
	if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(digest[:], a.digest[:]) != 1 {
		return problemf(http.StatusUnauthorized, "the admin token is missing or wrong; send it as Authorization: Bearer TOKEN")
	}
	return nil
}

// isLocal looks at the host as well as the peer: a page whose DNS name has been
// rebound to 127.0.0.1 has a local peer, and so has whatever a local proxy forwards.
func isLocal(r *http.Request) bool {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	hostAddr, _ := netip.ParseAddr(host)
	forwarded := r.Header.Get("Forwarded") != "" || r.Header.Get("X-Forwarded-For") != ""
	return peer.Addr().IsLoopback() && !forwarded && (hostAddr.IsLoopback() || hostAddr.IsUnspecified() || strings.EqualFold(host, "localhost"))
}

func setSecurityHeaders(h http.Header) {
	h.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
}
