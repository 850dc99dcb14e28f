package responsecache

import (
	"math/bits"
	"net/http"
)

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
)

var standardCredentials = []string{"Authorization", "X-Api-Key"}

// siteHeaders are those by which proxies and frameworks tell a handler what was
// really asked for. They are all part of the key, whoever sent them, because
// the handler may believe them. Their positions are part of the stored format.
var siteHeaders = [...]string{
	"Forwarded",
	"X-Forwarded-Proto", "X-Forwarded-Protocol", "X-Forwarded-Scheme", "X-Forwarded-Ssl", "X-Url-Scheme", "X-Scheme",
	"Front-End-Https", "Cloudfront-Forwarded-Proto", "Cf-Visitor",
	"X-Forwarded-Host", "X-Original-Host", "X-Host", "X-Forwarded-Port",
	"X-Forwarded-Prefix", "X-Forwarded-Path", "X-Forwarded-Uri", "X-Script-Name", "X-Original-Url", "X-Rewrite-Url",
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
}

func (f fieldSet) has(fields fieldSet) bool { return f&fields != 0 }

func fieldsOf(h http.Header) (f fieldSet) {
	for name, values := range h {
		if len(values) > 0 {
			f |= fieldOf(name, values)
		}
	}
	return f
}

func fieldOf(name string, values []string) fieldSet {
	switch name {
	case "Upgrade":
		return hasUpgrade
	case "If-Match", "If-Unmodified-Since":
		return hasPrecondition
	case "Authorization", "X-Api-Key":
		return hasCredential
	case "Cookie":
		return hasCookie
	case "Cache-Control", "Pragma":
		return hasDirectives
	case "If-None-Match", "If-Modified-Since":
		return hasCondition
	case "Range":
		return hasRange
	case "Connection":
		if len(values) == 1 && (values[0] == "keep-alive" || values[0] == "close") {
			return 0
		}
		return hasConnection
	}
	for rest := siteHeadersByShape[shapeOf(name)]; rest != 0; rest &= rest - 1 {
		if i := bits.TrailingZeros32(rest); siteHeaders[i] == name {
			return 1 << i
		}
	}
	return 0
}

// siteHeadersByShape rules out most names without comparing them. It holds a bit for each of siteHeaders.
var siteHeadersByShape = func() (table [256]uint32) {
	for i, name := range siteHeaders {
		table[shapeOf(name)] |= 1 << i
	}
	return table
}()

func shapeOf(name string) byte {
	if name == "" {
		return 0
	}
	return byte(8*len(name)) + name[len(name)-1]
}
