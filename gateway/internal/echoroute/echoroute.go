// Package echoroute holds what the adapters for Echo v4 and v5 share.
package echoroute

import (
	"net/http"
	"net/url"
	"strings"
)

// Param decodes a path parameter if the router has not. Echo matches on the
// raw path, and so leaves values escaped, only when the request has one.
func Param(r *http.Request, value string) string {
	if r.URL.RawPath == "" || !strings.Contains(r.URL.RawPath, value) {
		return value
	}
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

// Method turns the method of a registered route into the gateway's terms. A
// group's own handler for unknown paths is no route.
func Method(registered string) (method string, isRoute bool) {
	switch registered {
	case "echo_route_not_found":
		return "", false
	case "echo_route_any":
		return "", true
	}
	return registered, true
}
