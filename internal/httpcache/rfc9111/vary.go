package rfc9111

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"
)

// VaryNames lists the request headers that a response depends on, in one spelling and order.
func VaryNames(h http.Header) (names []string) {
	for name := range Members(h["Vary"]) {
		names = append(names, http.CanonicalHeaderKey(name))
	}
	if h.Get("Content-Encoding") != "" { // a forgotten Vary must not send gzip to everyone
		names = append(names, "Accept-Encoding")
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Variant is a digest of the request's values for some header names. It
// reveals none of them.
type Variant [16]byte

// VariantOf is equal for two requests that match on names (RFC 9111, 4.1).
func VariantOf(request http.Header, names []string) Variant {
	if len(names) == 0 {
		return Variant{}
	}
	text := make([]byte, 0, 256)
	for _, name := range names {
		text = append(append(text, name...), '\n')
		if lines := request[name]; len(lines) > 0 {
			text = appendValue(append(text, ':'), name, lines)
		}
		for dropped := range Members(request["Connection"]) {
			if strings.EqualFold(dropped, name) { // a proxy will not pass it on
				text = append(text, '\r')
			}
		}
		text = append(text, '\n')
	}
	sum := sha256.Sum256(text)
	return Variant(sum[:])
}

func appendValue(text []byte, name string, lines []string) []byte {
	anyCase := name == "Accept-Encoding" || name == "Accept-Language" || name == "Accept-Charset"
	for member := range Members(lines) {
		if anyCase {
			member = strings.ToLower(strings.ReplaceAll(member, " ", ""))
		}
		text = append(append(text, member...), ',')
	}
	return text
}
