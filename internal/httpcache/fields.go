package httpcache

import (
	"net/http"
	"slices"

	"github.com/snowshed/snowshed/internal/reqheader"
)

// fieldSet says which of the headers that matter to the cache a request has.
// One pass over the headers is quicker than looking each of them up.
type fieldSet uint64

const (
	hasUpgrade fieldSet = 1 << (len(siteHeaders) + iota)
	hasPrecondition
	hasCredential // a header that is one
	hasOther      // one that is part of the key since it is not known
	hasCookie
	hasDirectives
	hasCondition
	hasRange
	hasConnection // one that may name other headers

	hasSite = hasUpgrade - 1 // one bit for each of siteHeaders
	// hasScheme is the first of them, which give a scheme or a port.
	hasScheme fieldSet = 1<<11 - 1
)

// siteHeaders are those by which proxies and frameworks tell a handler what was
// really asked for. They are all part of the key, whoever sent them, because
// the handler may believe them. Their positions are part of the stored format.
var siteHeaders = [...]string{
	"Forwarded",
	"X-Forwarded-Proto", "X-Forwarded-Protocol", "X-Forwarded-Scheme", "X-Forwarded-Ssl", "X-Url-Scheme", "X-Scheme",
	"Front-End-Https", "Cloudfront-Forwarded-Proto", "Cf-Visitor", "X-Forwarded-Port",
	"X-Forwarded-Host", "X-Original-Host", "X-Host",
	"X-Forwarded-Prefix", "X-Forwarded-Path", "X-Forwarded-Uri", "X-Script-Name", "X-Original-Url", "X-Rewrite-Url",
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
}

func (f fieldSet) has(fields fieldSet) bool { return f&fields != 0 }

func (rt *Route) fieldsOf(h http.Header) (f fieldSet) {
	for name, values := range h {
		if field := rt.fieldOf(name); len(values) > 0 && (field != hasConnection || namesHeaders(values)) {
			f |= field
		}
	}
	return f
}

// fieldOf is 0 for a header that does not matter.
func (rt *Route) fieldOf(name string) fieldSet {
	if field, ok := rt.listed[name]; ok {
		return field
	}
	if field, ok := knownFieldOf(name); ok {
		return field
	}
	p := &rt.policy
	kind := reqheader.KindOf(name)
	switch {
	case kind == reqheader.Common:
		return 0
	case kind == reqheader.Credential && p.Public:
		return hasCredential
	case kind == reqheader.Credential: // Per may not know of it, so it is in the key too
		return hasCredential | hasOther
	case p.Public || p.TTL+p.NegativeTTL == 0: // the owner or the response has said who may share a copy
		return 0
	}
	return hasOther
}

// listedFields gives the headers that a policy names their meaning. Those in
// Vary are in the key anyway, so like the ignored ones they need no guess.
func listedFields(p *Policy) map[string]fieldSet {
	listed := map[string]fieldSet{}
	for _, name := range slices.Concat(p.Vary, p.IgnoreHeaders, p.CredentialHeaders) {
		listed[name], _ = knownFieldOf(name)
	}
	for _, name := range p.CredentialHeaders {
		listed[name] |= hasCredential
	}
	return listed
}

func knownFieldOf(name string) (field fieldSet, ok bool) {
	for _, known := range fieldsByShape[shapeOf(name)] {
		if known.name == name {
			return known.field, true
		}
	}
	return 0, false
}

// otherNames appends the names behind hasOther, in order.
func (v *lookup) otherNames(names []string) []string {
	for name, values := range v.r.Header {
		if len(values) > 0 && v.route.fieldOf(name).has(hasOther) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func namesHeaders(connection []string) bool {
	return len(connection) > 1 || connection[0] != "keep-alive" && connection[0] != "close"
}

type knownField struct {
	name  string
	field fieldSet
}

// fieldsByShape rules out most names without comparing them.
var fieldsByShape = func() (table [256][]knownField) {
	add := func(field fieldSet, names ...string) {
		for _, name := range names {
			table[shapeOf(name)] = append(table[shapeOf(name)], knownField{name, field})
		}
	}
	for i, name := range siteHeaders {
		add(1<<i, name)
	}
	add(hasUpgrade, "Upgrade")
	add(hasPrecondition, "If-Match", "If-Unmodified-Since")
	add(hasCredential, "Authorization", "X-Api-Key")
	add(hasCookie, "Cookie")
	add(hasDirectives, "Cache-Control", "Pragma")
	add(hasCondition, "If-None-Match", "If-Modified-Since")
	add(hasRange, "Range")
	add(hasConnection, "Connection")
	add(0, slices.Sorted(reqheader.CommonNames())...) // last, so that the meanings above come first
	return table
}()

func shapeOf(name string) byte {
	if name == "" {
		return 0
	}
	return byte(8*len(name)) + name[len(name)-1] + 29*name[len(name)/2]
}
