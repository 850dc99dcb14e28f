package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/snowshed/snowshed/internal/admintoken"
)

// access decides who may read the status and who may change things.
type access struct {
	hasToken bool
	weak     bool
	digest   [sha256.Size]byte // comparing digests hides the token's length too
	origins  *http.CrossOriginProtection
	guesses  *guesses
}

func newAccess(token string) access {
	return access{
		hasToken: token != "", weak: admintoken.Weak(token), digest: sha256.Sum256([]byte(token)),
		origins: http.NewCrossOriginProtection(), guesses: &guesses{guessers: map[source]*guesser{}},
	}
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
	if a.weak && !isLocal(r) {
		return problemf(http.StatusForbidden, "the configured admin token is too weak to be used except on this machine, at localhost or a loopback address; %s", admintoken.Advice)
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return errWrongToken
	}
	digest := sha256.Sum256([]byte(token))
	right := subtle.ConstantTimeCompare(digest[:], a.digest[:]) == 1
	if wait := a.guesses.try(r, digest, right); wait > 0 {
		refusal := problemf(http.StatusTooManyRequests, "too many wrong admin tokens came from this address; try again in a few seconds")
		refusal.retryAfter = wait
		return refusal
	}
	if !right {
		return errWrongToken
	}
	return nil
}

var errWrongToken = problemf(http.StatusUnauthorized, "the admin token is missing or wrong; send it as Authorization: Bearer TOKEN")

// isLocal looks at the host as well as the peer: a page whose DNS name has been
// rebound to 127.0.0.1 has a local peer, and so has whatever a local proxy forwards.
func isLocal(r *http.Request) bool {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	host := (&url.URL{Host: r.Host}).Hostname()
	hostAddr, _ := netip.ParseAddr(host)
	forwarded := r.Header.Get("Forwarded") != "" || r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("X-Real-Ip") != ""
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
