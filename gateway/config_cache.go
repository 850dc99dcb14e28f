package gateway

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/snowshed/snowshed/internal/yamlconfig"
)

func (r *resolver) cache(at field, c Cache, t parsedMatch) Cache {
	if t.excludes(http.MethodGet, http.MethodHead) {
		r.fail(at, "only GET responses are stored, and this route is for %s; a write takes invalidates instead", t.Method)
	}
	c = r.lifetimes(at, c)
	c.Query = each(at.key("query"), c.Query, r.queryName)
	c.IgnoreQuery = each(at.key("ignore_query"), c.IgnoreQuery, r.queryName)
	if len(c.Query) > 0 && len(c.IgnoreQuery) > 0 {
		r.fail(at.key("ignore_query"), "contradicts query, which already ignores whatever it does not list; keep one")
	} else if c.Query != nil && len(c.Query) == 0 && len(c.IgnoreQuery) == 0 {
		c.Query, c.IgnoreQuery = nil, []string{"*"} // listing no parameter leaves all of them out
	}
	if c.Per = strings.TrimSpace(c.Per); c.Per != "" {
		c.Per = r.selector(at.key("per"), c.Per, t, "identity", "header:NAME", "cookie:NAME")
		if c.Public {
			r.fail(at.key("public"), "contradicts per: a copy is either shared by all users or kept for each; keep one")
		}
	}
	c.Tags = r.tags(at.key("tags"), c.Tags, t)
	if c.MaxSize = amount(r, at.key("max_size"), c.MaxSize, 1<<20); c.MaxSize > 64<<20 {
		r.fail(at.key("max_size"), "cannot be above 64MiB")
	}
	return c
}

func (r *resolver) lifetimes(at field, c Cache) Cache {
	c.TTL = r.duration(at.key("ttl"), c.TTL, 0)
	c.Jitter = new(*cmp.Or(c.Jitter, new(0.1)))
	if valid := *c.Jitter >= 0 && *c.Jitter <= 1; !valid {
		r.fail(at.key("jitter"), "is a share of ttl from 0 to 1, such as 0.1")
	}
	c.NegativeTTL = r.duration(at.key("negative_ttl"), c.NegativeTTL, 0)
	c.StaleWhileRevalidate = r.duration(at.key("stale_while_revalidate"), c.StaleWhileRevalidate, 0)
	c.StaleIfError = r.duration(at.key("stale_if_error"), c.StaleIfError, 0)
	c.SlideUpTo = r.duration(at.key("slide_up_to"), c.SlideUpTo, 0)
	if c.SlideUpTo > 0 && (c.SlideUpTo <= c.TTL || c.TTL == 0) && !r.unread(at.key("ttl")) {
		r.fail(at.key("slide_up_to"), "needs a ttl to renew, and must be longer than it")
	}
	return c
}

func (r *resolver) queryName(at field, name string) string {
	name = strings.TrimSpace(name)
	if name == "" || strings.Contains(strings.TrimSuffix(name, "*"), "*") {
		r.fail(at, `%q is not a query parameter's name; "*" can only end one, as in "utm_*"`, yamlconfig.Clip(name))
	}
	return name
}
