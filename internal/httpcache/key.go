package httpcache

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/snowshed/snowshed/internal/httpcache/store"
	"github.com/snowshed/snowshed/internal/pattern"
)

// maxURLInKey is how much of a URL is kept as text; a longer one adds a digest.
const maxURLInKey = 256

// keying is what a route's name and policy put into its keys and copies.
type keying struct {
	// A prefix stands for the route and for all that decides who may see a
	// copy. ownedPrefix is for the copies of one Per value.
	sharedPrefix, ownedPrefix string
	// revision stands for the rest of what a fresh copy must have been made
	// under, and queryRules for the part that picks parameters. Neither is 0.
	revision, queryRules uint64
}

func newKeying(name string, p *Policy) keying {
	digest := func(format string, args ...any) []byte {
		sum := sha256.Sum256(fmt.Appendf(nil, format, args...))
		return sum[:12]
	}
	sorted := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	audience := fmt.Sprintf("%q %q %t %t %q %q", name, p.Revision, p.Public, p.Per != nil, p.Vary, p.VaryCookies)
	if len(p.IgnoreHeaders) > 0 {
		audience += fmt.Sprintf(" %q", sorted(p.IgnoreHeaders))
	}
	if p.IgnoreCacheControl {
		audience += " despite"
	}
	k := keying{ownedPrefix: "H" + string(digest("%s", audience))}
	k.sharedPrefix = k.ownedPrefix
	if !p.Public {
		k.sharedPrefix = "H" + string(digest("%s %q %q", audience, sorted(append([]string{"Authorization", "X-Api-Key"}, p.CredentialHeaders...)), sorted(p.CredentialCookies)))
	}
	k.queryRules = binary.BigEndian.Uint64(digest("%q %q", sorted(p.Query), sorted(p.IgnoreQuery))) | 1
	k.revision = binary.BigEndian.Uint64(digest("%d %q %t", k.queryRules, p.TagRevision, p.CDNCacheControl)) | 1
	return k
}

// cacheKey locates a request's copy.
type cacheKey struct {
	text        string
	url         string // the readable part of text
	path, query string
	content     string
}

// keyFor returns the request's key, or with anySite that of a warm-up of its URL.
func (v *lookup) keyFor(anySite bool) cacheKey {
	prefix := v.route.sharedPrefix
	if v.owner != "" {
		prefix = v.route.ownedPrefix
	}
	var buffer [256]byte
	text := v.appendScope(append(buffer[:0], prefix...), anySite)
	r, start := v.r, len(text)
	k := cacheKey{path: r.URL.EscapedPath(), query: v.route.policy.keptQuery(r.URL.RawQuery), content: v.content}
	text = append(append(text, strings.ToLower(r.Host)...), k.path...)
	if k.query != "" {
		text = append(append(text, '?'), k.query...)
	}
	end := min(len(text), start+maxURLInKey)
	// The digest follows a newline, which no URL holds. It also settles where
	// the host ends, when the path does not show that.
	if end < len(text) || v.owner != "" || v.content != "" || !strings.HasPrefix(k.path, "/") || strings.Contains(r.Host, "/") {
		whole := append(strconv.AppendInt(make([]byte, 0, 256), int64(len(r.Host)), 10), ' ')
		whole = appendText(append(strconv.AppendInt(whole, int64(len(text)), 10), ' '), v.content)
		sum := sha256.Sum256(append(append(whole, text...), v.owner...))
		text = append(append(text[:end], '\n'), sum[:16]...)
	}
	k.text = v.route.cache.store.Key(text)
	k.url = k.text[start:end]
	return k
}

// storeQuery asks for k, under its route's, its path's and the given tags.
func (rt *Route) storeQuery(k cacheKey, tags []string) store.Query {
	path := pathTag(k.path)
	partition := path.Partition()
	if k.query != "" || k.content != "" { // or all of a search's pages would share one shard
		partition = store.NewTag(store.Path, k.url+k.content).Partition()
	}
	return store.Query{
		Key:       k.text,
		Resource:  k.text,
		Partition: partition,
		Tags:      append(namedTags(tags), path, rt.tag.In(partition)),
		Patience:  rt.policy.Patience,
	}
}

// keptQuery leaves the query as it is, unless the policy picks parameters;
// then their order does not matter either.
func (p *Policy) keptQuery(raw string) string {
	if raw == "" || len(p.Query)+len(p.IgnoreQuery) == 0 {
		return raw
	}
	type param struct{ name, raw string }
	var kept []param
	for pair := range strings.SplitSeq(raw, "&") {
		escaped, _, _ := strings.Cut(pair, "=")
		name, err := url.QueryUnescape(escaped)
		if err != nil || strings.Contains(pair, ";") {
			return raw // servers disagree on what this means, so nothing can be left out
		}
		if pair != "" && pattern.KeepsParameter(p.Query, p.IgnoreQuery, name) {
			kept = append(kept, param{name, pair})
		}
	}
	slices.SortStableFunc(kept, func(a, b param) int { return strings.Compare(a.name, b.name) })
	pairs := make([]string, len(kept))
	for i, k := range kept {
		pairs[i] = k.raw
	}
	return strings.Join(pairs, "&")
}
