package httpcache

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"net/http"
	"strings"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
)

// A scope is the part of a key that comes from a request's headers: the site
// that was asked for, what the policy varies on, and the other headers by which
// a handler may tell users apart. Its first byte is the length of the rest.

const (
	// maxScope is the longest scope that is not replaced by its digest.
	maxScope = 96

	// These start the parts of a scope, as positions in siteHeaders do.
	tlsPart, anySitePart, varyPart, otherPart, droppedPart, digestPart = 't', '*', 'v', 'o', 'd', '#'
)

// hasSite reports whether anything but Host tells the handler which site was asked for.
func (v *lookup) hasSite() bool { return v.fields.has(hasSite) || v.r.TLS != nil }

// appendScope adds the request's scope to key. With anySite it adds that of
// a warm-up, whose copies serve every scheme and port.
func (v *lookup) appendScope(key []byte, anySite bool) []byte {
	p, h := &v.route.policy, v.r.Header
	start, scope := len(key), append(key, 0)
	switch {
	case anySite:
		scope = v.appendOtherPlace(append(scope, anySitePart))
	case v.hasSite():
		scope = v.appendSite(scope)
	}
	for _, name := range p.Vary {
		scope = v.appendHeader(append(scope, varyPart), name)
	}
	for _, name := range p.VaryCookies {
		scope = appendCookie(append(scope, varyPart), h, name)
	}
	if v.fields.has(hasOther) {
		var names [8]string
		for _, name := range v.otherNames(names[:0]) {
			scope = v.appendHeader(appendText(append(scope, otherPart), name), name)
		}
	}
	// The other headers may be secrets, which a key must not show.
	if len(scope)-start > maxScope || v.fields.has(hasOther) {
		sum := sha256.Sum256(scope[start:])
		scope = append(append(scope[:start+1], digestPart), sum[:16]...)
	}
	scope[start] = byte(len(scope) - start - 1)
	return scope
}

func (v *lookup) appendSite(scope []byte) []byte {
	if v.r.TLS != nil {
		scope = append(scope, tlsPart)
	}
	for rest := uint64(v.fields & hasSite); rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros64(rest)
		scope = append(scope, byte(i))
		if siteHeaders[i] == "Forwarded" {
			scope = appendForwarded(scope, v.r.Header["Forwarded"])
		} else {
			scope = v.appendHeader(scope, siteHeaders[i])
		}
	}
	return scope
}

// hasScheme reports whether the request says by which scheme or port it came.
func (v *lookup) hasScheme() bool { return v.fields.has(hasScheme) || v.r.TLS != nil }

// appendOtherPlace adds the site headers that name another host or path than the request's own.
func (v *lookup) appendOtherPlace(scope []byte) []byte {
	for i, name := range siteHeaders {
		if !v.fields.has(1 << i &^ hasScheme) {
			continue
		}
		if lines := v.r.Header[name]; len(lines) > 1 || !strings.EqualFold(lines[0], v.r.Host) && lines[0] != v.r.URL.RequestURI() {
			scope = v.appendHeader(append(scope, byte(i)), name)
		}
	}
	for hop := range rfc9111.Members(v.r.Header["Forwarded"]) {
		for pair := range strings.SplitSeq(hop, ";") {
			name, host, _ := strings.Cut(strings.TrimSpace(pair), "=")
			if strings.EqualFold(name, "host") && !strings.EqualFold(strings.Trim(host, `"`), v.r.Host) {
				scope = appendText(append(scope, 0), host)
			}
		}
	}
	return scope
}

// appendText never starts with the 0 that ends a list of texts.
func appendText(scope []byte, text string) []byte {
	return append(binary.AppendUvarint(scope, uint64(len(text))+1), text...)
}

func (v *lookup) appendHeader(scope []byte, name string) []byte {
	for _, line := range v.r.Header[name] {
		scope = appendText(scope, line)
	}
	scope = append(scope, 0)
	if v.fields.has(hasConnection) {
		for dropped := range rfc9111.Members(v.r.Header["Connection"]) {
			if strings.EqualFold(dropped, name) { // a proxy will not pass it on
				return append(scope, droppedPart)
			}
		}
	}
	return scope
}

// appendForwarded leaves out the addresses, which differ for each client.
func appendForwarded(scope []byte, lines []string) []byte {
	for hop := range rfc9111.Members(lines) {
		for pair := range strings.SplitSeq(hop, ";") {
			name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
			whole := strings.Count(value, `"`)%2 == 0 && !strings.Contains(value, `\`)
			if isAddress := strings.EqualFold(name, "for") || strings.EqualFold(name, "by"); !isAddress || !whole {
				scope = appendText(scope, pair)
			}
		}
		scope = appendText(scope, ";")
	}
	return append(scope, 0)
}

// appendCookie adds whatever any parser might read as the named cookie.
func appendCookie(scope []byte, h http.Header, name string) []byte {
	for _, line := range h["Cookie"] {
		for pair := range strings.SplitSeq(line, ";") {
			for piece := range strings.SplitSeq(pair, ",") {
				if found, _, _ := strings.Cut(piece, "="); strings.EqualFold(strings.TrimSpace(found), name) {
					scope = appendText(scope, strings.TrimSpace(pair))
					break
				}
			}
		}
	}
	return append(scope, 0)
}
