package httpcache

import (
	"context"
	"net/http"
	"net/url"
	"slices"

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

// varyOf lists what a response varies on besides Accept-Encoding.
func varyOf(h http.Header) (names []string, onEncoding bool) {
	all := rfc9111.VaryNames(h)
	names = slices.DeleteFunc(all, func(name string) bool { return name == acceptEncoding })
	return names, len(names) < len(all)
}

// match says what a stored response is to the request. With Elsewhere, it is another
// variant or encoding, and the request's own is at the level returned.
func (v *lookup) match(h *head) (store.Fit, keyLevel) {
	var level keyLevel
	switch request := v.r.Header; {
	case h == nil:
	case len(h.vary) > 0 && h.Variant != rfc9111.VariantOf(request, h.vary):
		level = variantKey
	case h.variesOnEncoding && !h.suitsEncoding(request):
		level = encodingKey
	case h.AnySite && v.hasSite() && h.redirectsTo(v.r.URL.Path): // as from http to https: it could loop
	case h.Revision == v.route.revision:
		return store.Fits, 0
	case h.QueryRules == 0 || h.QueryRules == v.route.queryRules: // or else it may answer a parameter that now counts
		return store.Outdated, 0
	}
	if level > v.level {
		return store.Elsewhere, level
	}
	return store.Replace, 0
}

// follow goes on to the key that h, which is Elsewhere, points to.
func (v *lookup) follow(h *head) {
	_, v.level = v.match(h)
	v.vary = h.vary
	if last := v.route.varied.Load(); last == nil || !slices.Equal(last.vary, h.vary) {
		v.route.varied.Store(h)
	}
}

// suitsEncoding also holds for a request like the one that the origin gave this encoding to.
func (h *head) suitsEncoding(request http.Header) bool {
	return rfc9111.Accepts(request[acceptEncoding], h.encoding) || h.Accepted == rfc9111.VariantOf(request, onlyEncoding)
}

func (h *head) redirectsTo(path string) bool {
	if h.Status/100 != 3 {
		return false
	}
	to, err := url.Parse(h.header.Get("Location"))
	return err != nil || to.Host != "" && (to.Path == path || to.Path == "")
}

// mayRevalidate reports whether a 304 can renew h for a request. It must not
// pass off one site's copy as another's, or keep a copy uncompressed for ever.
func (h *head) mayRevalidate(request http.Header) bool {
	compresses := h.variesOnEncoding && h.encoding == "" && !h.Compressible && rfc9111.AcceptsCompression(request[acceptEncoding])
	return h.Status == http.StatusOK && rfc9111.HasValidator(h.header) && !h.AnySite && !compresses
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
	variant := rfc9111.VariantOf(v.r.Header, v.vary)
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

// peek returns the request's copy in memory, fresh or not, and leaves the lookup at its
// level. Where a key holds nothing it tries the next, with what the route last varied on.
func (v *lookup) peek(ctx context.Context) store.Copy {
	for v.level <= encodingKey {
		c := v.route.cache.store.Peek(ctx, v.variantOf(v.key.text))
		if c.Entry != nil {
			h := headOf(c.Entry)
			switch fit, _ := v.match(h); fit {
			case store.Fits:
				return v.route.current(c, h)
			case store.Outdated:
				return store.Copy{}
			case store.Elsewhere:
				v.follow(h)
				continue
			case store.Replace:
			}
		}
		if v.level == plainKey {
			hint := v.route.varied.Load()
			if hint == nil {
				break
			}
			v.vary = hint.vary
		}
		v.level++
	}
	v.level = plainKey
	return store.Copy{}
}

// fits judges an entry that the store has found.
func (v *lookup) fits(e *store.Entry) store.Fit {
	h := headOf(e)
	fit, _ := v.match(h)
	if fit == store.Fits && h.Basis != statedFreshness {
		e.Shorten(v.route.policy.oldestFresh(h.Basis))
	}
	return fit
}
