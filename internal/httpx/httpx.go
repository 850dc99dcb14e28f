// Package httpx holds the facts about HTTP that several packages need.
package httpx

import "net/http"

// MethodQuery is a read that has a body (RFC 10008).
const MethodQuery = "QUERY"

// IsSafe reports whether method only reads (RFC 9110, 9.2.1).
func IsSafe(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, MethodQuery:
		return true
	}
	return false
}

// IsInterim reports whether a final response follows one with this status. None follows a 101.
func IsInterim(status int) bool {
	return status < http.StatusOK && status != http.StatusSwitchingProtocols
}

// IsPreflight reports whether r is a CORS preflight, and carries nothing that a real call would.
func IsPreflight(r *http.Request) bool {
	h := r.Header
	return r.Method == http.MethodOptions && len(h["Origin"]) > 0 && len(h["Access-Control-Request-Method"]) > 0 &&
		r.ContentLength == 0 && len(h["Authorization"])+len(h["Cookie"]) == 0
}
