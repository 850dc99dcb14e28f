package httpcache

import (
	"net/http"
	"slices"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
)

// Middleware behind the cache, as all of a proxied backend's is, sets some
// headers for one request only. A copy must not give those to other requests.

// varyOnOrigin adds the Vary that CORS middleware often leaves out. Some
// middleware sets nothing at all for a request without an Origin, and a browser
// on another origin could not read that copy. So a route remembers that it has CORS.
func (rt *Route) varyOnOrigin(own http.Header) {
	allowed := own.Get("Access-Control-Allow-Origin")
	if allowed != "" {
		rt.hasCORS.Store(true)
	}
	if allowed != "*" && rt.hasCORS.Load() && !slices.Contains(rfc9111.VaryNames(own), "Origin") {
		own["Vary"] = append(slices.Clip(own["Vary"]), "Origin")
	}
}

// moveOwnHeaders takes the ids and the cookies of one request out of what is to be stored, and gives them to its client.
func moveOwnHeaders(own, client http.Header) {
	for _, name := range [...]string{"X-Request-Id", "Request-Id", "X-Correlation-Id", "X-Trace-Id", "Traceresponse", "Set-Cookie"} {
		if values, ok := own[name]; ok {
			setField(client, name, values)
			delete(own, name)
		}
	}
}
