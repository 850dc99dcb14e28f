package responsecache

import "net/http"

// fieldSet says which of the headers that matter to the cache a request has.
// One pass over the headers is quicker than looking each of them up.
type fieldSet uint64

const (
	hasUpgrade fieldSet = 1 << (len(siteHeaders) + iota)
	hasPrecondition
	hasCredential // one of standardCredentials
	hasCookie
	hasDirectives
	hasCondition
	hasRange
	hasConnection // one that may name other headers

	hasSite = hasUpgrade - 1 // one bit for each of siteHeaders
	// hasScheme is the first of them, which give a scheme or a port.
	hasScheme fieldSet = 1<<11 - 1
)

var standardCredentials = []string{"Authorization", "X-Api-Key"}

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

func fieldsOf(h http.Header) (f fieldSet) {
	for name, values := range h {
		for _, known := range fieldsByShape[shapeOf(name)] {
			if known.name == name && len(values) > 0 && (known.field != hasConnection || namesHeaders(values)) {
				f |= known.field
			}
		}
	}
	return f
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
	add(hasCredential, standardCredentials...)
	add(hasCookie, "Cookie")
	add(hasDirectives, "Cache-Control", "Pragma")
	add(hasCondition, "If-None-Match", "If-Modified-Since")
	add(hasRange, "Range")
	add(hasConnection, "Connection")
	return table
}()

func shapeOf(name string) byte {
	if name == "" {
		return 0
	}
	return byte(8*len(name)) + name[len(name)-1]
}
