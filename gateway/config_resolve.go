package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/bloom"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// Validate returns every mistake that New would refuse, one to a line, each with its field.
func (c Config) Validate() error {
	_, err := c.resolved()
	return err
}

// Effective returns a copy of c as a gateway applies it: defaults filled in,
// spellings made uniform, and Redis never nil. It fails where ParseConfig would.
func (c Config) Effective() (Config, error) {
	var r resolver
	c = r.config(c)
	return c, r.problems.Err()
}

// resolved is Effective for a config to which code can add nothing more.
func (c Config) resolved() (Config, error) {
	var r resolver
	c = r.config(c)
	for _, name := range sortedNames(c.Filters) {
		if f := c.Filters[name]; f.URL == "" && f.IDs == nil {
			r.fail(field("filters").key(name), "has no source of ids; give it a url, or set IDs in Go")
		}
	}
	return c, r.problems.Err()
}

// resolveRoute does for a route attached in code what resolved did for c's own.
// Without a Match, whatever depends on the method or the template goes unchecked.
func (c Config) resolveRoute(route Route) (Route, error) {
	var r resolver
	r.know(c)
	for i, other := range c.Routes {
		for j, limit := range other.Limits {
			r.sharedLimit(field("routes").index(i).key("limits").index(j), limit)
		}
	}
	route, _ = r.route("", route)
	return route, r.problems.Err()
}

// A resolver checks a config and fills in its defaults, in one pass. Its
// methods take each section by value and return a copy that shares no memory.
type resolver struct {
	source   *yamlconfig.Source // takes the problems of a config from a file
	problems yamlconfig.Problems
	failures int

	mode     Mode
	backends map[string]Backend
	filters  map[string]Filter
	limits   map[string]namedLimit
}

func (r *resolver) config(c Config) Config {
	c.Listen = r.listen("listen", c.Listen, "127.0.0.1:8080")
	c.Admin = optional(c.Admin, func(a Admin) Admin { return r.admin("admin", a, c.Listen) })
	c.Mode = r.knownMode("mode", c.Mode, Enforce)
	c.Redis = new(r.redis("redis", *cmp.Or(c.Redis, &Redis{})))
	c.TrustedProxies = each("trusted_proxies", c.TrustedProxies, r.trustedProxy)
	c.Credentials.Headers = each("credentials.headers", c.Credentials.Headers, r.headerName)
	c.Credentials.Cookies = each("credentials.cookies", c.Credentials.Cookies, r.token)
	c.Memory = r.memory("memory", c.Memory)
	c.Busy.Message = cmp.Or(strings.TrimSpace(c.Busy.Message), "System busy, please try again shortly.")
	c.Backends = eachNamed(r, "backends", c.Backends, r.backend)
	c.Filters = eachNamed(r, "filters", c.Filters, r.filter)
	c.Changes = optional(c.Changes, func(ch Changes) Changes { return r.changes("changes", ch) })
	c.Warmup = optional(c.Warmup, func(w Warmup) Warmup { return r.warmup("warmup", w) })
	r.know(c)
	c.Routes = r.routes("routes", c.Routes)
	return c
}

// know takes from a config what its routes refer to.
func (r *resolver) know(c Config) {
	r.mode, r.backends, r.filters, r.limits = c.Mode, c.Backends, c.Filters, map[string]namedLimit{}
}

func (r *resolver) knownMode(at field, m, inherited Mode) Mode {
	m = cmp.Or(Mode(strings.ToLower(strings.TrimSpace(string(m)))), inherited)
	if m != Enforce && m != Shadow && m != Off {
		r.unknown(at, "mode", string(m), []string{string(Enforce), string(Shadow), string(Off)})
		return inherited
	}
	return m
}

func (r *resolver) listen(at field, address, fallback string) string {
	return r.address(at, cmp.Or(strings.TrimSpace(address), fallback))
}

func (r *resolver) admin(at field, a Admin, mainListen string) Admin {
	a.Listen = r.listen(at.key("listen"), a.Listen, "127.0.0.1:9090")
	if a.Token = strings.TrimSpace(a.Token); !isPrintableASCII(a.Token) {
		r.fail(at.key("token"), "travels in a header, so it must be printable ASCII")
	}
	host, port, err := net.SplitHostPort(a.Listen)
	if err != nil {
		return a
	}
	if a.Listen == mainListen && port != "0" {
		r.fail(at.key("listen"), "is also the gateway's own address; give it another port")
	}
	loopback := strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
	if !loopback && a.Token == "" && !r.unread(at.key("token")) {
		r.fail(at.key("listen"), "reaches beyond loopback, which needs admin.token; set one, or listen on 127.0.0.1")
	}
	return a
}

// trustedProxy returns a CIDR range, also for a single address.
func (r *resolver) trustedProxy(at field, text string) string {
	text = strings.TrimSpace(text)
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		r.fail(at, "%q is not an address or a range; write one such as 10.0.0.7 or 10.0.0.0/8", yamlconfig.Clip(text))
		return text
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked().String()
}

func (r *resolver) memory(at field, m Memory) Memory {
	m.Cache = amount(r, at.key("cache"), m.Cache, 64<<20)
	if m.Cache < 1<<10 {
		r.fail(at.key("cache"), "is under 1KiB, which holds no response; give it a unit, as in 64MiB")
	}
	m.LimiterKeys = r.count(at.key("limiter_keys"), m.LimiterKeys, 100_000)
	return m
}

func (r *resolver) filter(at field, f Filter) Filter {
	f.Capacity = amount(r, at.key("capacity"), f.Capacity, 1_000_000)
	f.FalsePositives = cmp.Or(f.FalsePositives, 0.03)
	if valid := f.FalsePositives > 0 && f.FalsePositives < 1; !valid {
		r.fail(at.key("false_positives"), "must lie between 0 and 1, such as 0.03")
	} else if err := bloom.CheckSize(f.Capacity, f.FalsePositives); err != nil {
		r.fail(at.key("capacity"), "%v", err)
	}
	if f.URL = strings.TrimSpace(f.URL); f.URL != "" {
		r.httpURL(at.key("url"), f.URL)
	}
	f.RebuildEvery = r.duration(at.key("rebuild_every"), f.RebuildEvery, time.Hour)
	return f
}

func (r *resolver) changes(at field, c Changes) Changes {
	c.Stream = r.name(at.key("stream"), c.Stream, "changes")
	c.Group = r.name(at.key("group"), c.Group, "snowshed")
	return c
}

func (r *resolver) warmup(at field, w Warmup) Warmup {
	w.URLs = each(at.key("urls"), w.URLs, func(at field, text string) string {
		text = strings.TrimSpace(text)
		r.httpURL(at, text)
		return text
	})
	w.Timeout = r.duration(at.key("timeout"), w.Timeout, time.Minute)
	return w
}

// A field is the path of a value, such as routes[2].cache.ttl.
type field string

func (f field) key(name string) field {
	return field(yamlconfig.Join(string(f), yamlconfig.Clip(name)))
}

func (f field) index(i int) field { return field(fmt.Sprintf("%s[%d]", f, i)) }

func optional[T any](section *T, resolve func(T) T) *T {
	if section == nil {
		return nil
	}
	return new(resolve(*section))
}

func each[T any](at field, items []T, resolve func(field, T) T) []T {
	items = slices.Clone(items)
	for i, item := range items {
		items[i] = resolve(at.index(i), item)
	}
	return items
}

func eachNamed[T any](r *resolver, at field, items map[string]T, resolve func(field, T) T) map[string]T {
	items = maps.Clone(items)
	for _, name := range sortedNames(items) {
		if name == "" || name != r.name(at.key(name), name, "") {
			r.fail(at.key(name), "needs a name, with no spaces around it")
		}
		items[name] = resolve(at.key(name), items[name])
	}
	return items
}

func sortedNames[T any](items map[string]T) []string { return slices.Sorted(maps.Keys(items)) }
