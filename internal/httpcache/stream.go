package httpcache

import (
	"net/http"
	"strings"
)

// isEndless reports whether a response is of a type that never ends by itself.
func isEndless(h http.Header) bool {
	contentType := strings.ToLower(h.Get("Content-Type"))
	return strings.HasPrefix(contentType, "text/event-stream") || strings.HasPrefix(contentType, "multipart/x-mixed-replace")
}

// isLive reports whether a response that is being flushed is meant to be read as
// it comes. A flush alone does not say so: proxies flush every response of unknown length.
func (c *capture) isLive() bool {
	statesLifetime := c.storage.basis == statedFreshness && c.storage.life.Fresh > 0
	if c.revalidated || statesLifetime || c.own.Get("Content-Length") != "" {
		return false
	}
	mediaType, parameters, _ := strings.Cut(strings.ToLower(c.own.Get("Content-Type")), ";")
	switch strings.TrimSpace(mediaType) {
	case "application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonlines",
		"application/json-seq", "application/stream+json", "multipart/mixed":
		return true
	}
	return strings.Contains(parameters, "stream=") || strings.EqualFold(c.own.Get("X-Accel-Buffering"), "no")
}
