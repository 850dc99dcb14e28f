package client

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// schemes are spelt as their clients usually do, so that most keys are the text that was sent.
var schemes = []string{"Bearer", "Basic", "Token", "Digest", "ApiKey", "Api-Key", "OAuth", "DPoP", "JWT", "Negotiate", "NTLM", "AWS4-HMAC-SHA256"}

// oneSpelling returns the same text for all the ways to write one Authorization
// value, so that each does not get a limit of its own. Servers ignore the case
// of the scheme and the spaces after it, and some the spare bits of base64.
func oneSpelling(authorization string) string {
	end := strings.IndexAny(authorization, " \t")
	if end <= 0 {
		return authorization
	}
	scheme, token := authorization[:end], strings.TrimLeft(authorization[end:], " \t")
	if known := knownScheme(scheme); known != "" {
		scheme = known
	} else {
		scheme = http.CanonicalHeaderKey(scheme)
	}
	if scheme == "Basic" {
		if pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(token, "=")); err == nil {
			token = base64.StdEncoding.EncodeToString(pair)
		}
	}
	if authorization[:end] == scheme && authorization[end] == ' ' && authorization[end+1:] == token {
		return authorization
	}
	return scheme + " " + token
}

func knownScheme(text string) string {
	if i := slices.IndexFunc(schemes, func(scheme string) bool { return strings.EqualFold(scheme, text) }); i >= 0 {
		return schemes[i]
	}
	return ""
}

// oneEscaping does the same for a cookie, which many servers percent-decode: %61bc is abc.
func oneEscaping(cookie string) string {
	if !strings.Contains(cookie, "%") {
		return cookie
	}
	decoded, err := url.PathUnescape(cookie)
	if err != nil {
		return cookie
	}
	return strings.ReplaceAll(url.QueryEscape(decoded), "+", "%20")
}

func (s Selector) isAuthorization() bool {
	return s.Kind == "header" && (s.Name == "Authorization" || s.Name == "Proxy-Authorization")
}

// Conflicts reports whether r has the header or query parameter twice, with different values.
func (s Selector) Conflicts(r *http.Request) bool {
	var values []string
	switch {
	case s.Kind == "header":
		values = r.Header[s.Name]
	case s.Kind == "query" && strings.Contains(r.URL.RawQuery, "&"):
		values = r.URL.Query()[s.Name]
	}
	return len(values) > 1 && slices.ContainsFunc(values, func(value string) bool { return value != values[0] })
}

// soleCookie returns "" for a cookie that has two values. Browsers do send those,
// so the request is not refused, but neither value can be taken for the client's.
func soleCookie(r *http.Request, name string) string {
	cookies := r.CookiesNamed(name)
	if len(cookies) == 0 || slices.ContainsFunc(cookies, func(c *http.Cookie) bool { return c.Value != cookies[0].Value }) {
		return ""
	}
	return cookies[0].Value
}
