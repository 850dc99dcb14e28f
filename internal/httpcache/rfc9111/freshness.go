package rfc9111

import (
	"net/http"
	"strings"
	"time"
)

// Storable reports whether a shared cache may keep the response at all.
func Storable(status int, h http.Header, d Directives) bool {
	known := http.StatusText(status) != ""
	switch {
	case status < 200, status == http.StatusPartialContent, status == http.StatusNotModified:
		return false
	case status == http.StatusPreconditionFailed, status == http.StatusRequestedRangeNotSatisfiable:
		return false // they answer request headers that are not in the key
	case d.MustUnderstand && !known, d.NoStore, d.Private:
		return false
	}
	for name := range Members(h["Vary"]) {
		if name == "*" {
			return false
		}
	}
	return true
}

// CacheableByDefault reports whether a status may be stored though it states
// no freshness (RFC 9110, 15.1).
func CacheableByDefault(status int) bool {
	switch status {
	case 200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501:
		return true
	}
	return false
}

// Lifetime is the freshness that a response states, if it does.
func Lifetime(h http.Header, d Directives, received time.Time) (lifetime time.Duration, stated bool) {
	switch expires := h["Expires"]; {
	case d.NoCache:
		return 0, true
	case d.SharedMaxAge.Set:
		return d.SharedMaxAge.Duration, true
	case d.MaxAge.Set:
		return d.MaxAge.Duration, true
	case len(expires) == 0, d.Targeted:
		return 0, false
	case len(expires) > 1:
		return 0, true
	default:
		at, ok := parseDate(expires[0])
		if !ok {
			return 0, true
		}
		date, ok := parseDate(h.Get("Date"))
		if !ok {
			date = received
		}
		return min(max(at.Sub(date), 0), maxSeconds*time.Second), true
	}
}

// InitialAge is how old a response was when it was received (RFC 9111, 4.2.3).
func InitialAge(h http.Header, requested, received time.Time) (age time.Duration) {
	for first := range Members(h["Age"]) {
		if stated, ok := parseSeconds(first); ok {
			age = stated + received.Sub(requested)
		}
		break
	}
	if date, ok := parseDate(h.Get("Date")); ok {
		// Date is rounded down to the second, so a part of one proves nothing.
		age = max(age, received.Sub(date).Truncate(time.Second))
	}
	return min(age, maxSeconds*time.Second)
}

// parseDate takes the three forms of HTTP-date, in any letter case.
func parseDate(text string) (time.Time, bool) {
	text = strings.ToUpper(strings.TrimSpace(text))
	if at, err := time.Parse(http.TimeFormat, text); err == nil {
		return at, len(text) == len(http.TimeFormat) // Parse forgives a short hour and extra spaces
	}
	if at, err := time.Parse("Monday, 02-Jan-06 15:04:05 GMT", text); err == nil {
		return at, true
	}
	at, err := time.Parse(time.ANSIC, text)
	return at, err == nil
}
