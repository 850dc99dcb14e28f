package rfc9111

import (
	"net/http"
	"strings"
)

// NotModified reports whether a 200 response with the header stored may be
// answered by 304, given the request's conditions.
func NotModified(request, stored http.Header) bool {
	if tags := request["If-None-Match"]; len(tags) > 0 {
		etag := opaque(stored.Get("Etag"))
		for tag := range Members(tags) {
			if tag == "*" || etag != "" && opaque(tag) == etag {
				return true
			}
		}
		return false
	}
	lines := request["If-Modified-Since"]
	if len(lines) != 1 {
		return false
	}
	since, asked := parseDate(lines[0])
	// Date cannot stand in for Last-Modified: two versions may share its second.
	modified, known := parseDate(stored.Get("Last-Modified"))
	return asked && known && !modified.After(since)
}

func opaque(etag string) string { return strings.TrimPrefix(etag, "W/") }

// HasValidator reports whether a response can be revalidated. A Last-Modified
// of the very second it was sent in would hide a further change in that second.
func HasValidator(h http.Header) bool {
	modified := h.Get("Last-Modified")
	return h.Get("Etag") != "" || modified != "" && modified != h.Get("Date")
}

// AskIfChanged replaces request's conditions by the validators of stored, which may be nil.
func AskIfChanged(request, stored http.Header) {
	for condition, validator := range map[string]string{"If-None-Match": "Etag", "If-Modified-Since": "Last-Modified"} {
		request.Del(condition)
		if value := stored.Get(validator); value != "" {
			request.Set(condition, value)
		}
	}
}

// Freshen returns stored as a 304 response updates it (RFC 9111, 3.2). What
// describes the stored bytes stays.
func Freshen(stored, notModified http.Header) http.Header {
	merged := stored.Clone()
	delete(merged, "Age")
	delete(merged, "Date")
	for name, values := range notModified {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Range", "Content-Md5", "Content-Digest", "Etag":
		default:
			if len(values) > 0 {
				merged[name] = values
			}
		}
	}
	return merged
}

var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization",
	"Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
}

// StripHopByHop removes the fields that belong to one connection (RFC 9111, 3.1).
func StripHopByHop(h http.Header) {
	for name := range Members(h["Connection"]) {
		h.Del(name)
	}
	for _, name := range hopByHop {
		delete(h, name)
	}
}
