// Package roomhttp is how a waiting room speaks HTTP: its cookie, its headers and
// its page. Package room's own middleware and the gateway's chain share it.
package roomhttp

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/pages"
	"github.com/snowshed/snowshed/internal/reqheader"
)

const (
	// CookiePrefix and a room's name make the name of its cookie.
	CookiePrefix = reqheader.RoomCookiePrefix
	// Reason is the value of Snowshed-Degraded for a visitor who has to wait.
	Reason = "waiting-room"
)

// SetToken gives the visitor their new token, if there is one, and returns its Set-Cookie line.
func SetToken(h http.Header, r *http.Request, cookie, token string, life time.Duration) (line string) {
	if token == "" {
		return ""
	}
	// The cookie is no credential, and must come along when a payment provider sends its holder back with
	// a POST. Browsers allow that only over HTTPS. A client that lies about its scheme only loses its own cookie.
	attributes := "; Path=/; HttpOnly"
	if proto := r.Header["X-Forwarded-Proto"]; r.TLS != nil || len(proto) > 0 && strings.HasPrefix(proto[0], "https") {
		attributes = "; Path=/; HttpOnly; Secure; SameSite=None"
	}
	var digits [20]byte
	line = cookie + "=" + token + "; Max-Age=" + string(strconv.AppendInt(digits[:0], httpx.WholeSeconds(life), 10)) + attributes
	h["Set-Cookie"] = append(slices.Clip(h["Set-Cookie"]), line)
	return line
}

var degraded = []string{Reason}

// Refuse completes the page of a request that was not admitted, and sets its header.
func Refuse(h http.Header, r *http.Request, p pages.Page, crowded, stopped bool) pages.Page {
	h["Snowshed-Degraded"] = degraded
	p.Kind, p.Reason = pages.Waiting, Reason
	switch {
	case crowded:
		p.Kind = pages.Limited
	case !httpx.IsSafe(r.Method):
		p.Kind = pages.NoPass
	case stopped:
		p.Kind = pages.Stopped
	}
	return p
}

// Split parts a request's Cookie lines into the pairs that have one of names, and lines with all others.
// The cookies of other rooms stay, since those may be further in.
func Split(lines, names []string) (own string, rest []string) {
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, CookiePrefix) }) {
		return "", lines
	}
	const maxOwn = 8 << 10 // far more than a browser sends, and it bounds the copying
	var others []string
	for _, line := range lines {
		for line != "" {
			var pair string
			pair, line, _ = strings.Cut(line, ";")
			pair = strings.TrimSpace(pair)
			switch name, _, _ := strings.Cut(pair, "="); {
			case pair == "":
			case !slices.Contains(names, name):
				others = append(others, pair)
			case len(own) > maxOwn:
			case own == "":
				own = pair
			default:
				own += ";" + pair
			}
		}
	}
	if others != nil {
		rest = []string{strings.Join(others, "; ")}
	}
	return own, rest
}

// SetCookies replaces a request's Cookie lines.
func SetCookies(h http.Header, lines []string) {
	if len(lines) == 0 {
		delete(h, "Cookie")
	} else {
		h["Cookie"] = lines
	}
}

// Value returns a cookie's value among the pairs that Split has taken, or "".
func Value(pairs, cookie string) string {
	for pairs != "" {
		var pair string
		pair, pairs, _ = strings.Cut(pairs, ";")
		if name, value, _ := strings.Cut(pair, "="); name == cookie {
			return value
		}
	}
	return ""
}
