package gateway

import (
	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/responsecache"
)

// HotKeys returns up to n of the URLs that a cached route is asked for most on
// this instance, hottest first.
func (g *Gateway) HotKeys(routeName string, n int) []responsecache.HotKey {
	if rt := g.engine.RouteNamed(routeName); rt != nil && rt.Cache != nil {
		return rt.Cache.HotKeys(n)
	}
	return nil
}

// Unshared is the request header that most often keeps a route's requests from sharing a copy on this instance.
type Unshared struct {
	// Header is a client's text.
	Header string `json:"header"`
	// Bypasses says that requests with it get no copy. Otherwise each value gets its own.
	Bypasses bool `json:"bypasses"`
	// Requests estimates those that it kept from a copy in the last 30 to 60 seconds.
	Requests int `json:"requests"`
	// Advice says what to set.
	Advice string `json:"advice"`
}

func unshared(rt *chain.Route) *Unshared {
	if rt.Cache == nil {
		return nil
	}
	top := rt.Cache.TopSplit()
	u := &Unshared{Header: top.Header, Bypasses: top.Bypasses, Requests: top.Requests}
	switch {
	case top.Requests == 0:
		return nil
	case top.Header == "Cookie" && len(rt.Policy.Credentials.Cookies) == 0:
		u.Advice = "Every cookie counts as a credential. List the session cookie in credentials.cookies."
	case top.Bypasses:
		u.Advice = "Set cache.per: credentials if each user has a page of their own, or cache.public if all have the same."
		if !isAlwaysCredential(top.Header) {
			u.Advice += " If the header is no credential, list it in cache.ignore_headers."
		}
	default:
		u.Advice = "If the response does not depend on it, list it in cache.ignore_headers."
	}
	return u
}
