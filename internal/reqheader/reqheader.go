// Package reqheader sorts a request's headers by what they may say about who
// sent it. The gateway stands in front of applications that know nothing of it,
// so a header is taken to matter unless it is known not to.
package reqheader

import (
	"slices"
	"strings"
)

// RoomCookiePrefix and a waiting room's name make the name of its cookie, which is no credential.
const RoomCookiePrefix = "snowshed_room_"

// Kind is what a header may mean to a backend.
type Kind uint8

const (
	// Other is any header that is not known. A backend may tell users apart by it, as by X-Tenant.
	Other Kind = iota
	// Common is a header that browsers, HTTP clients, CDNs, load balancers or tracing add by themselves.
	Common
	// Credential is a header whose name says that it is one, such as X-Auth-Token.
	Credential
)

// KindOf takes a name in canonical form. Cookie is Common: callers judge each cookie by its own name.
func KindOf(name string) Kind {
	switch {
	case common[name], slices.ContainsFunc(commonPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
		return Common
	case hasWord(name, credentialWords):
		return Credential
	}
	return Other
}

var credentialWords = []string{
	"auth", "authorization", "authentication", "authenticated", "oauth", "oidc", "jwt", "bearer",
	"token", "authtoken", "accesstoken", "key", "apikey", "secret", "password", "signature", "cert", "credential", "credentials",
	"session", "sessionid", "user", "userid", "username",
}

// IsCredentialParameter reports whether a query parameter's name says that it is a
// credential. Its words may have no separator, as in accessToken or PHPSESSID.
func IsCredentialParameter(name string) bool {
	name = strings.ToLower(name)
	endsIn := func(word string) bool { return strings.HasSuffix(name, word) }
	return name == "sig" || hasWord(name, credentialWords) || IsSessionCookie(name) ||
		slices.ContainsFunc([]string{"token", "key", "keyid", "secret", "signature"}, endsIn)
}

// IsSessionCookie reports whether a cookie's name says that it is a user's session.
// A cookie that only guards against forged requests is not one.
func IsSessionCookie(name string) bool {
	name = strings.ToLower(name)
	if strings.Contains(name, "csrf") || strings.Contains(name, "xsrf") {
		return false
	}
	return strings.Contains(name, "sess") || hasWord(name, []string{"sid", "auth", "token", "jwt"})
}

func hasWord(name string, words []string) bool {
	isSeparator := func(c rune) bool { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') }
	for word := range strings.FieldsFuncSeq(name, isSeparator) {
		if slices.ContainsFunc(words, func(known string) bool { return len(known) == len(word) && strings.EqualFold(known, word) }) {
			return true
		}
	}
	return false
}
