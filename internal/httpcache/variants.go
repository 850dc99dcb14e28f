package httpcache

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/snowshed/snowshed/internal/httpcache/rfc9111"
	"github.com/snowshed/snowshed/internal/httpcache/store"
)

// A URL's first variant is stored under its plain key, where it tells other
// requests what the response varies on. They go on to a key that adds their
// values for those headers, and, if they cannot take the encoding of the copy
// that they find, to one that adds a class of encodings.
type keyLevel uint8

const (
	plainKey keyLevel = iota
	variantKey
	encodingKey
)

const acceptEncoding = "Accept-Encoding"

var onlyEncoding = []string{acceptEncoding}

func withoutEncoding(vary []string) []string {
	return slices.DeleteFunc(slices.Clone(vary), func(name string) bool { return name == acceptEncoding })
}

func (h *head) variesOnEncoding() bool { return len(h.plainVary) < len(h.vary) }

// match is what a stored response is to one request.
type match uint8

const (
	usable   match = iota
	outdated       // made under an older policy
	unusable
	otherVariant
	otherEncoding
)

func (v *lookup) match(h *head) match {
	switch request := v.r.Header; {
	case h == nil:
		return unusable
	case len(h.plainVary) > 0 && h.variant != rfc9111.VariantOf(request, h.plainVary):
		return otherVariant
	case h.variesOnEncoding() && !h.suitsEncoding(request):
		return otherEncoding
	case h.AnySite && v.hasSite() && h.redirectsTo(v.r.URL.Path): // as from http to https: it could loop
		return unusable
	}
	if h.Revision == v.route.revision {
		return usable
	}
	if h.QueryRules != 0 && h.QueryRules != v.route.queryRules { // it may answer a parameter that now counts
		return unusable
	}
	return outdated
}

// suitsEncoding also holds for a request like the one that the origin gave this encoding to.
func (h *head) suitsEncoding(request http.Header) bool {
	return rfc9111.Accepts(request[acceptEncoding], h.encoding) || h.Accepted == rfc9111.VariantOf(request, onlyEncoding)
}

func (h *head) redirectsTo(path string) bool {
	if h.status/100 != 3 {
		return false
	}
	to, err := url.Parse(h.header.Get("Location"))
	return err != nil || to.Host != "" && (to.Path == path || to.Path == "")
}

// mayRevalidate reports whether a 304 can renew h for a request. It must not
// pass off one site's copy as another's, or keep a copy uncompressed for ever.
func (h *head) mayRevalidate(request http.Header) bool {
	compresses := h.variesOnEncoding() && h.encoding == "" && !h.Compressible && rfc9111.AcceptsCompression(request[acceptEncoding])
	return h.status == http.StatusOK && rfc9111.HasValidator(h.header) && !h.AnySite && !compresses
}

// varying is what a response varies on, with and without Accept-Encoding.
type varying struct{ vary, plainVary []string }

// varyHint is what the route's responses last varied on. It finds a variant
// whose first one has left the cache.
type varyHint struct{ atomic.Pointer[varying] }

func (hint *varyHint) note(h *head) *varying {
	last := hint.Load()
	if last == nil || !slices.Equal(last.vary, h.vary) {
		last = &varying{h.vary, h.plainVary}
		hint.Store(last)
	}
	return last
}

// nextLevel is where to look after a copy with match m, or the current level if nowhere.
func (v *lookup) nextLevel(m match) keyLevel {
	switch m {
	case otherVariant:
		return max(v.level, variantKey)
	case otherEncoding:
		return encodingKey
	default:
		return v.level
	}
}

// variantOf returns key as it is at the request's level.
func (v *lookup) variantOf(key string) string {
	class := byte(0)
	if v.level == encodingKey {
		class = encodingClass(v.r.Header[acceptEncoding])
	}
	return v.variantIn(key, class)
}

func (v *lookup) variantIn(key string, class byte) string {
	if v.level == plainKey {
		return key
	}
	variant := rfc9111.VariantOf(v.r.Header, v.varying.plainVary)
	return key + "\r" + string(variant[:]) + string(rune(class))
}

const uncompressedClass = 'i'

// encodingClass puts together the requests that can all take one encoding.
func encodingClass(accepted []string) byte {
	for _, coding := range [...]string{"gzip", "br", "zstd", "deflate"} {
		if rfc9111.Accepts(accepted, coding) {
			return coding[0]
		}
	}
	return uncompressedClass
}

// fallbacks lists other keys whose copies may answer the request.
func (v *lookup) fallbacks() (keys []string) {
	if !v.anySite {
		keys = append(keys, v.variantOf(v.keyFor(true).text))
	}
	if v.level == encodingKey && encodingClass(v.r.Header[acceptEncoding]) != uncompressedClass {
		keys = append(keys, v.variantIn(v.key.text, uncompressedClass))
	}
	return keys
}

// peek returns the request's copy in memory, fresh or not, and leaves the lookup at its level.
func (v *lookup) peek(ctx context.Context) store.Copy {
	for {
		c := v.route.cache.store.Peek(ctx, v.variantOf(v.key.text))
		if c.Entry == nil {
			if v.level == plainKey {
				return v.peekByHint(ctx)
			}
			return c
		}
		h := headOf(c.Entry)
		m := v.match(h)
		if m == usable {
			return v.route.current(c, h)
		}
		next := v.nextLevel(m)
		if next == v.level {
			return store.Copy{}
		}
		v.level, v.varying = next, v.route.varied.note(h)
	}
}

func (v *lookup) peekByHint(ctx context.Context) store.Copy {
	v.varying = v.route.varied.Load()
	if v.varying == nil {
		return store.Copy{}
	}
	for v.level = variantKey; v.level <= encodingKey; v.level++ {
		if c := v.route.cache.store.Peek(ctx, v.variantOf(v.key.text)); c.Entry != nil {
			switch h := headOf(c.Entry); v.match(h) {
			case usable:
				return v.route.current(c, h)
			case outdated:
				return store.Copy{}
			default:
			}
		}
	}
	v.level = plainKey
	return store.Copy{}
}

// fits judges an entry that the store has found.
func (v *lookup) fits(e *store.Entry) store.Fit {
	h := headOf(e)
	switch m := v.match(h); {
	case m == usable:
		if h.basis != statedFreshness {
			e.Shorten(v.route.policy.oldestFresh(h.basis))
		}
		return store.Fits
	case m == outdated:
		return store.Outdated
	case v.nextLevel(m) != v.level:
		return store.Elsewhere
	}
	return store.Replace
}
