package responsecache

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/responsecache/internal/store"
)

// maxURLInKey is how much of a URL is kept as text; a longer one adds a digest.
const maxURLInKey = 256

// keyPrefix stands for the route and for all that decides who shares a copy.
func keyPrefix(name string, p Policy) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %t %t %q %q %q %q",
		name, p.Revision, p.Public, p.Per != nil, p.Query, p.IgnoreQuery, p.CredentialHeaders, p.CredentialCookies))
	return "h" + string(sum[:12])
}

// cacheKey locates a request's copy.
type cacheKey struct {
	text        string
	url         string // the readable part of text
	path, query string
}

func (rt *Route) key(r *http.Request, owner string) cacheKey {
	k := cacheKey{path: r.URL.EscapedPath(), query: rt.policy.keptQuery(r.URL.RawQuery)}
	mark := ""
	if k.query != "" {
		mark = "?"
	}
	k.text = rt.keyPrefix + strings.ToLower(r.Host) + k.path + mark + k.query
	end := min(len(k.text), len(rt.keyPrefix)+maxURLInKey)
	// The digest follows a newline, which no URL holds. It also settles where
	// the host ends, when the path does not show that.
	if end < len(k.text) || owner != "" || !strings.HasPrefix(k.path, "/") || strings.Contains(r.Host, "/") {
		sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s%s", len(r.Host), len(k.text), k.text, owner))
		k.text = k.text[:end] + "\n" + string(sum[:16])
	}
	k.url = k.text[len(rt.keyPrefix):end]
	return k
}

// storeQuery asks for k, under its route's, its path's and the given tags.
func (rt *Route) storeQuery(k cacheKey, tags []string) store.Query {
	path := pathTag(k.path)
	partition := path.Partition()
	if k.query != "" { // or all of a search's pages would share one shard
		partition = store.NewTag(store.Path, k.url).Partition()
	}
	return store.Query{
		Key:       k.text,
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
		if pair != "" && (matchesAny(p.Query, name) || len(p.Query) == 0 && !matchesAny(p.IgnoreQuery, name)) {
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

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return name == pattern || open && strings.HasPrefix(name, prefix)
	})
}
