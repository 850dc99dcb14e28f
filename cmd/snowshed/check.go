package main

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/snowshed/snowshed/gateway"
)

type checkCommand struct {
	configFlag
	Connect bool `help:"Also try the commands that the gateway needs on the config's Redis, and say what is missing or badly set."`
}

func (c checkCommand) Run() error {
	cfg, err := load(c.Config)
	if err != nil {
		return err
	}
	var out report
	out.settings(cfg)
	for _, name := range slices.Sorted(maps.Keys(cfg.Backends)) {
		out.backend(name, cfg.Backends[name])
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Rooms)) {
		out.room(name, cfg.Rooms[name])
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Filters)) {
		out.filter(name, cfg.Filters[name])
	}
	for _, route := range cfg.Routes {
		out.route(route)
	}
	out.heading(c.Config + " is valid.")
	if lacking := located(c.Config, proxyNeeds(cfg)); lacking != nil {
		out.heading("Note: it suits the Go library as it is, but \"snowshed serve\" needs more:\n" + lacking.Error())
	} else {
		for _, warning := range proxyWarnings(cfg) {
			out.heading("Warning: " + warning)
		}
	}
	var unfit error
	if c.Connect {
		unfit = out.redis(cfg)
	}
	_, err = os.Stdout.WriteString(out.String())
	return cmp.Or(unfit, err)
}

// A report describes an effective config in the file's own words, without its secrets.
type report struct{ strings.Builder }

func (r *report) heading(text string) {
	if r.Len() > 0 {
		r.WriteString("\n")
	}
	r.WriteString(text + "\n")
}

// row leaves out empty parts, and itself if all are.
func (r *report) row(label string, parts ...string) {
	if parts = slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }); len(parts) > 0 {
		fmt.Fprintf(r, "  %-16s%s\n", label, strings.Join(parts, ", "))
	}
}

// part is "name value", or empty for a value that is off.
func part[T comparable](name string, value T) string {
	var off T
	if value == off {
		return ""
	}
	return strings.TrimSpace(fmt.Sprint(name, " ", value))
}

func flag(name string, on bool) string {
	if on {
		return name
	}
	return ""
}

func list(items []string) string { return flag("["+strings.Join(items, ", ")+"]", len(items) > 0) }

// span writes 10m0s as 10m, and zero as nothing.
func span(d time.Duration) string {
	return flag(strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String()), d != 0)
}

func size(n gateway.ByteSize) string { return humanize.IBytes(uint64(n)) }

// origin drops the parts of a URL that can hold a secret.
func origin(text string) string {
	u, err := url.Parse(text)
	if err != nil || text == "" {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

func redisServers(r *gateway.Redis) string {
	if r.Sentinel != nil {
		return "master " + r.Sentinel.Master + " of sentinels " + list(r.Sentinel.Addrs)
	}
	return cmp.Or(part("cluster", list(r.Cluster)), origin(r.URL))
}

func (r *report) settings(cfg gateway.Config) {
	r.heading("gateway")
	r.row("listen", cfg.Listen)
	if a := cfg.Admin; a != nil {
		r.row("admin", a.Listen, cmp.Or(flag("token set", a.Token != ""), "no token, so read-only"))
	}
	r.row("mode", string(cfg.Mode))
	redis := cfg.Redis
	r.row("redis", cmp.Or(redisServers(redis), "none named"), flag("tls", redis.TLS != nil), part("prefix", redis.Prefix),
		part("timeout", span(redis.Timeout)), part("instances", redis.Instances), part("max_rate", redis.MaxRate))
	r.row("trusted_proxies", cmp.Or(list(cfg.TrustedProxies), "none"), part("client_ip_header", cfg.ClientIPHeader))
	r.row("exempt", list(cfg.Exempt))
	r.row("credentials", part("headers", list(append([]string{"Authorization", "X-Api-Key"}, cfg.Credentials.Headers...))+" and those named like one"),
		part("cookies", cmp.Or(list(cfg.Credentials.Cookies), "all")))
	if id := cfg.Identity; id != nil {
		jwt := cmp.Or(id.JWT, &gateway.JWT{})
		r.row("identity", part("ask", id.Ask), part("backend", id.Backend), part("header", id.Header), part("jwt keys from", origin(jwt.Keys)),
			part("issuer", jwt.Issuer), part("audience", jwt.Audience), part("from", jwt.From),
			part("id", id.ID), part("plan", id.Plan), part("priority", id.Priority), part("ttl", span(id.TTL)), part("stale_if_error", span(id.StaleIfError)))
	}
	r.row("memory", part("cache", size(cfg.Memory.Cache)), part("limiter_keys", cfg.Memory.LimiterKeys))
	r.row("busy", fmt.Sprintf("%q", cfg.Busy.Message))
	r.row("pages", part("languages", list(cfg.Pages.Languages)), part("texts", list(slices.Sorted(maps.Keys(cfg.Pages.Texts)))), flag("own template", cfg.Pages.Template != ""))
	r.row("access_log", cmp.Or(cfg.AccessLog.Requests, "problems"), part("rate", cfg.AccessLog.Rate))
	if n := len(cfg.Secret); n > 0 {
		r.row("secret", fmt.Sprint(n, " set"), part("receipt_path", cfg.ReceiptPath))
	}
	if c := cfg.CORS; c != nil {
		r.row("cors", part("origins", list(c.Origins)), flag("credentials", c.Credentials))
	}
	if c := cfg.Changes; c != nil {
		r.row("changes", part("stream", c.Stream), part("group", c.Group))
	}
	if w := cfg.Warmup; w != nil {
		r.row("warmup", part("urls", len(w.URLs)), part("timeout", span(w.Timeout)))
	}
}

func (r *report) backend(name string, b gateway.Backend) {
	r.heading("backend " + name)
	r.row("url", origin(b.URL), flag(part("keep_alive", span(b.KeepAlive)), b.URL != ""))
	r.row("health", b.Health)
	r.row("timeout", span(b.Timeout))
	r.row("rate", b.Rate.String(), part("burst", b.Burst))
	r.row("concurrency", flag("adaptive", b.Adaptive != nil), part(flag("up to", b.Adaptive != nil), b.Concurrency))
	if q := b.Queue; q != nil {
		r.row("queue", part("size", q.Size), part("wait", span(q.Wait)), part("fair_by", q.FairBy))
	}
	if br := b.Breaker; br != nil {
		r.row("breaker", part("failure_ratio", br.FailureRatio), part("min_requests", br.MinRequests), part("window", span(br.Window)),
			part("open_for", span(br.OpenFor)), part("slow", span(br.Slow)), part("probes", br.Probes))
	}
	r.row("replica_lag", span(b.ReplicaLag))
}

func (r *report) room(name string, w gateway.Room) {
	r.heading("room " + name)
	r.row("rate", w.Rate.String(), part("burst", w.Burst))
	r.row("session", span(w.Session))
	r.row("per_address", fmt.Sprint(w.PerAddress))
}

func (r *report) filter(name string, f gateway.Filter) {
	r.heading("filter " + name)
	r.row("ids from", origin(f.URL))
	r.row("size", part("capacity", f.Capacity), part("false_positives", f.FalsePositives))
	r.row("rebuild_every", span(f.RebuildEvery))
}

func (r *report) route(route gateway.Route) {
	r.heading("route " + route.Match + flag(" ("+route.Name+")", route.Name != route.Match))
	r.row("mode", string(route.Mode), flag("read_only", route.ReadOnly), flag("logout", route.Logout))
	r.row("backend", cmp.Or(route.Backend, "none"), "priority "+route.Priority.String(), part("timeout", cmp.Or(span(route.Timeout), "none")),
		part("idle_timeout", span(route.IdleTimeout)), part("slow", span(route.Slow)), part("concurrency", route.Concurrency))
	for _, name := range slices.Sorted(maps.Keys(route.Params)) {
		r.row("param", name+" matches "+route.Params[name])
	}
	r.row("room", route.Room)
	for _, limit := range route.Limits {
		r.limit(limit)
	}
	if route.Cache != nil {
		r.cache(*route.Cache)
	}
	if e := route.Exists; e != nil {
		r.row("exists", part("filter", e.Filter), part("param", e.Param))
	}
	if c := route.Creates; c != nil {
		r.row("creates", part("filter", c.Filter), part("from", c.From))
	}
	r.row("invalidates", route.Invalidates...)
	r.row("expires", route.Expires...)
	if i := route.Idempotency; i != nil {
		r.row("idempotency", part("ttl", span(i.TTL)), flag("required", i.Required), part("max_body", size(i.MaxBody)), part("max_per_caller", size(i.MaxPerCaller)))
	}
	if d := route.Defer; d != nil {
		r.row("defer", cmp.Or(flag("repeatable", d.Repeatable), "at most once"), part("order_by", d.OrderBy), part("keep_for", span(d.KeepFor)), part("max", d.Max), part("max_body", size(d.MaxBody)),
			part("wait_replicas", d.WaitReplicas), flag("wait_aof", d.WaitAOF), flag("volatile", d.Volatile))
	}
	if f := route.Fallback; f != nil {
		r.row("fallback", part("status", f.Status), f.ContentType, fmt.Sprintf("body of %d bytes", len(f.Body)))
	}
}

func (r *report) limit(l gateway.Limit) {
	var plans []string
	for _, plan := range slices.Sorted(maps.Keys(l.Plans)) {
		plans = append(plans, part(plan, l.Plans[plan]))
	}
	for _, plan := range slices.Sorted(maps.Keys(l.QuotaPlans)) {
		plans = append(plans, part(plan, l.QuotaPlans[plan]))
	}
	for _, plan := range slices.Sorted(maps.Keys(l.ConcurrencyPlans)) {
		plans = append(plans, part(plan, l.ConcurrencyPlans[plan]))
	}
	r.row("limit", part("name", l.Name), part("key", l.Key), part("rate", l.Rate), part("burst", l.Burst),
		part("quota", l.Quota), part("timezone", l.Timezone), part("concurrency", l.Concurrency),
		part("cost", l.Cost), part("cost_from", l.CostFrom), part("count", list(l.Count)), part("ban", span(l.Ban)),
		part("plans", list(plans)), part("wait", span(l.Wait)), "on_outage "+l.OnOutage.String())
}

func (r *report) cache(c gateway.Cache) {
	r.row("cache", part("ttl", cmp.Or(span(c.TTL), "from headers only")), part("jitter", *c.Jitter),
		part("negative_ttl", span(c.NegativeTTL)), part("slide_up_to", span(c.SlideUpTo)),
		part("max_size", size(c.MaxSize)), flag("allow_no_cache", c.AllowNoCache), flag("cdn_cache_control", c.CDNCacheControl),
		flag("ignore_cache_control", c.IgnoreCacheControl))
	r.row("cache stale", part("stale_while_revalidate", span(c.StaleWhileRevalidate)), part("stale_if_error", span(c.StaleIfError)))
	r.row("cache key", part("query", list(c.Query)), part("ignore_query", list(c.IgnoreQuery)), part("vary", list(c.Vary)),
		part("ignore_headers", list(c.IgnoreHeaders)), part("per", c.Per), flag("share_anonymous", c.ShareAnonymous), flag("public", c.Public))
	r.row("cache tags", c.Tags...)
}
