package message

import (
	"crypto/sha256"
	"errors"
	"maps"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// KeyHeader carries a write's idempotency key.
const KeyHeader = "Idempotency-Key"

const maxKey = 255

// ErrBadKey is the error of a key that cannot be used.
var ErrBadKey = errors.New("the Idempotency-Key must be one value of 1 to 255 printable ASCII characters")

var unescape = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

// Key returns r's idempotency key, without its quotes, or "" if it has none.
func Key(r *http.Request) (string, error) {
	values := r.Header[KeyHeader]
	if len(values) == 0 {
		return "", nil
	}
	key := strings.TrimSpace(values[0])
	if len(key) >= 2 && key[0] == '"' && key[len(key)-1] == '"' {
		key = unescape.Replace(key[1 : len(key)-1])
	}
	if len(values) > 1 || key == "" || len(key) > maxKey || strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || c > '~' }) {
		return "", ErrBadKey
	}
	return key, nil
}

// Credentials names what tells one user from another, besides Authorization and X-Api-Key.
type Credentials struct {
	Headers []string
	// Cookies is empty if every cookie does.
	Cookies []string
}

// Of returns all of r's credentials as one text, which is empty if it has none.
func (c Credentials) Of(r *http.Request) string {
	var all Fields
	for _, name := range slices.Concat([]string{"Authorization", "X-Api-Key"}, c.Headers) {
		for _, value := range r.Header[name] {
			all = all.Add(name, value)
		}
	}
	// Request.Cookies is no use here: it skips cookies that other parsers accept.
	var cookies []string
	for _, line := range r.Header["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			if pair = strings.TrimSpace(pair); pair != "" && c.covers(pair) {
				cookies = append(cookies, pair)
			}
		}
	}
	slices.SortStableFunc(cookies, func(a, b string) int { return strings.Compare(cookieName(a), cookieName(b)) })
	return string(all.Add(cookies...))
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

// siteOf is the host's name, which may choose a tenant. An address names only an instance.
func siteOf(r *http.Request) string {
	name := (&url.URL{Host: r.Host}).Hostname()
	if _, err := netip.ParseAddr(name); err == nil {
		return ""
	}
	return strings.ToLower(name)
}

// Fingerprint tells a repeat of r from another request.
func Fingerprint(r *http.Request, body Body) string {
	what := Fields{}.Add(r.Method, siteOf(r), r.URL.EscapedPath(), r.URL.RawQuery)
	if form := r.MultipartForm; body.Partial && form != nil {
		for _, name := range slices.Sorted(maps.Keys(form.Value)) {
			what = what.Add(name).Add(form.Value[name]...)
		}
		for _, name := range slices.Sorted(maps.Keys(form.File)) {
			for _, file := range form.File[name] {
				what = what.Add(name, file.Filename, strconv.FormatInt(file.Size, 10))
			}
		}
	}
	sum := sha256.New()
	sum.Write(what.Add(""))
	// A client picks a new boundary each time that it sends a form.
	if contentType := r.Header.Get("Content-Type"); strings.HasPrefix(contentType, "multipart/") {
		if _, params, _ := mime.ParseMediaType(contentType); params["boundary"] != "" {
			sum.Write([]byte(strings.ReplaceAll(string(body.Bytes), "--"+params["boundary"], "--")))
			return string(sum.Sum(nil))
		}
	}
	sum.Write(body.Bytes)
	return string(sum.Sum(nil))
}
