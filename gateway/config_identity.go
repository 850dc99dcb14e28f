package gateway

import (
	"cmp"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
)

// IdentitySource says who a request comes from before the application's own authentication
// runs, so that the gateway can stand in front of that. It has one of Ask, JWT and
// Header, or none of them if Config.Identify is set.
type IdentitySource struct {
	// Ask is a path to GET with a request's credentials, which answers with the user in JSON, such as /me.
	Ask string `yaml:"ask"`
	// JWT takes the user from a signed token.
	JWT *JWT `yaml:"jwt"`
	// Header names the user. It is believed only from trusted_proxies.
	Header string `yaml:"header"`
	// Backend is the one that a lookup calls. Default: the only one, if there is only one.
	Backend string `yaml:"backend"`
	// ID is the field of the JSON that names the user, such as user.name. Default id, or sub for a token.
	ID string `yaml:"id"`
	// Plan is the field, or with Header the header, that names the user's plan. Default: none.
	Plan string `yaml:"plan"`
	// Priority is the field or the header that says low, normal, high or critical. Default: none.
	Priority string `yaml:"priority"`
	// TTL is how long an answer is remembered. Default 10s.
	TTL time.Duration `yaml:"ttl"`
	// StaleIfError is how much longer it is used while the lookup fails. Default 1h.
	StaleIfError time.Duration `yaml:"stale_if_error"`
}

// JWT says which tokens are accepted. In Go it needs Config.VerifyJWT.
type JWT struct {
	// Keys is the URL of the issuer's JSON Web Key Set.
	Keys string `yaml:"keys" show:"origin"`
	// Issuer must be the token's iss.
	Issuer string `yaml:"issuer"`
	// Audience must be among the token's aud. Default: only a token with none is accepted.
	Audience string `yaml:"audience"`
	// From is where the token is: header:NAME or cookie:NAME. Default header:Authorization.
	From string `yaml:"from"`
}

func (r *resolver) identity(at resolve.Field, s IdentitySource, c Config) IdentitySource {
	s.Ask = r.backendPath(at.Key("ask"), s.Ask)
	s.JWT = resolve.Optional(s.JWT, func(j JWT) JWT { return r.jwt(at.Key("jwt"), j) })
	s.Backend, s.ID, s.Plan, s.Priority = strings.TrimSpace(s.Backend), strings.TrimSpace(s.ID), strings.TrimSpace(s.Plan), strings.TrimSpace(s.Priority)
	s.TTL = r.Duration(at.Key("ttl"), s.TTL, 10*time.Second)
	s.StaleIfError = r.Duration(at.Key("stale_if_error"), s.StaleIfError, time.Hour)
	switch {
	case s.sources(c) > 1:
		r.Fail(at, "has more than one source; keep one of ask, jwt, header and Config.Identify")
	case s.Header != "":
		for key, name := range map[string]*string{"header": &s.Header, "plan": &s.Plan, "priority": &s.Priority} {
			if *name != "" {
				*name = r.HeaderName(at.Key(key), *name)
			}
		}
		if len(c.TrustedProxies) == 0 && !r.Unread("trusted_proxies") {
			r.Fail(at.Key("header"), "is believed only from trusted_proxies, and there are none; list the proxy that sets it")
		}
	case s.JWT != nil:
		s.ID = cmp.Or(s.ID, "sub")
	case s.Backend != "":
		resolve.Reference(&r.Checker, at.Key("backend"), "backend", s.Backend, c.Backends)
	case len(c.Backends) == 1:
		s.Backend = sortedNames(c.Backends)[0]
	case len(c.Backends) > 1 && s.Ask != "" && !r.Unread(at.Key("backend")):
		r.Fail(at.Key("backend"), "is missing; name the backend that answers %s", s.Ask)
	}
	if s.Ask != "" {
		s.ID = cmp.Or(s.ID, "id")
	}
	return s
}

func (s *IdentitySource) sources(c Config) (n int) {
	for _, given := range []bool{s.Ask != "", s.JWT != nil, s.Header != "", c.Identify != nil} {
		if given {
			n++
		}
	}
	return n
}

func (r *resolver) jwt(at resolve.Field, j JWT) JWT {
	j.Keys, j.Issuer, j.Audience = strings.TrimSpace(j.Keys), strings.TrimSpace(j.Issuer), strings.TrimSpace(j.Audience)
	r.HTTPURL(at.Key("keys"), j.Keys)
	if j.Issuer == "" && !r.Unread(at.Key("issuer")) {
		r.Fail(at.Key("issuer"), "is missing; one key set may sign for many issuers, so write the iss of your tokens")
	}
	j.From = r.Selector(at.Key("from"), cmp.Or(strings.TrimSpace(j.From), "header:Authorization"), resolve.Template{}, "header:NAME", "cookie:NAME")
	return j
}
