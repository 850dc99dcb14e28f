package respond

import (
	"net/http"
	"slices"
	"strings"
)

// CORS has the fields of gateway.CORS. Nil allows no origin.
type CORS struct {
	Origins     []string
	Credentials bool
}

const exposedHeaders = "Retry-After, RateLimit, RateLimit-Policy, Location, " + DegradedHeader

// Allow lets the page that sent r read the response, if its origin is listed, and reports whether it is.
func (c *CORS) Allow(h http.Header, r *http.Request) bool {
	if c == nil {
		return false
	}
	origin := r.Header.Get("Origin")
	if slices.Contains(c.Origins, "*") {
		origin = "*"
	} else if !slices.Contains(c.Origins, strings.ToLower(origin)) {
		return false
	}
	if len(h["Access-Control-Allow-Origin"]) > 0 { // middleware further out has decided, or an earlier step
		return true
	}
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Expose-Headers", exposedHeaders)
	h.Add("Vary", "Origin")
	if c.Credentials {
		h.Set("Access-Control-Allow-Credentials", "true")
	}
	return true
}

// AnswerPreflight answers 204 and reports true if r is the preflight of a listed origin.
// A browser whose preflight fails never sends the request that a stale copy or a fallback would answer.
func (c *CORS) AnswerPreflight(w http.ResponseWriter, r *http.Request) bool {
	h, method := w.Header(), r.Header.Get("Access-Control-Request-Method")
	if r.Method != http.MethodOptions || method == "" || !c.Allow(h, r) {
		return false
	}
	h.Set("Cache-Control", "no-store")
	h.Set("Access-Control-Allow-Methods", method)
	h["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
	h.Set("Access-Control-Max-Age", "0") // once the backend is back, it decides again
	w.WriteHeader(http.StatusNoContent)
	return true
}
