package main

import (
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/jwtauth"
	"github.com/snowshed/snowshed/internal/admintoken"
	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// load returns a file's effective config.
func load(path string) (gateway.Config, error) {
	cfg, err := gateway.LoadConfig(path)
	if err != nil {
		return cfg, err
	}
	cfg.VerifyJWT = jwtauth.Verify
	cfg, err = cfg.Effective()
	if err != nil {
		return cfg, err
	}
	return cfg, located(path, checkAdminToken(cfg.Admin))
}

// checkAdminToken refuses to start a listener on which the admin handler would turn every other machine away.
func checkAdminToken(a *gateway.Admin) (problems yamlconfig.Problems) {
	if a == nil || !admintoken.Weak(a.Token) {
		return nil
	}
	if host, _, _ := net.SplitHostPort(a.Listen); !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
		problems.Add(yamlconfig.Problem{Field: "admin.token", Message: "is too weak for an admin.listen beyond loopback; " + admintoken.Advice})
	}
	return problems
}

// loadForProxy also refuses a config that only an application could complete.
func loadForProxy(path string, log *slog.Logger) (gateway.Config, error) {
	cfg, err := load(path)
	if err != nil {
		return cfg, err
	}
	for _, warning := range proxyWarnings(cfg) {
		log.Warn(warning)
	}
	return cfg, located(path, proxyNeeds(cfg))
}

// proxyWarnings lists the settings that do less when no Go code stands behind them.
func proxyWarnings(cfg gateway.Config) (warnings []string) {
	for _, route := range cfg.Routes {
		warn := func(applies bool, text string) {
			if text = fmt.Sprintf("route %q: in the proxy, %s", route.Name, text); applies && !slices.Contains(warnings, text) {
				warnings = append(warnings, text)
			}
		}
		for _, l := range route.Limits {
			warn(l.Key == "identity" && cfg.Identity == nil, `"key: identity" counts by address; add an identity section, or use header:NAME or cookie:NAME`)
			warn(len(l.Plans)+len(l.QuotaPlans)+len(l.ConcurrencyPlans) > 0 && (cfg.Identity == nil || cfg.Identity.Plan == ""), `no client has a plan, so "plans" does nothing; set identity.plan`)
			warn(l.CostFrom == "handler", `"cost_from: handler" gets no cost; use header:NAME`)
		}
		warn(route.Cache != nil && route.Cache.Per == "identity" && cfg.Identity == nil, `"per: identity" keeps no user's copy; add an identity section, or use per: credentials`)
	}
	return warnings
}

// proxyNeeds lists what a config lacks when no Go code stands behind it.
func proxyNeeds(cfg gateway.Config) (needs yamlconfig.Problems) {
	need := func(field, message string) { needs.Add(yamlconfig.Problem{Field: field, Message: message}) }
	if len(cfg.Routes) == 0 {
		need("routes", `is missing, so every request would get 404; add a route, such as {match: "/*"}`)
	}
	told := map[string]bool{} // a backend without a url is one mistake, however many routes name it
	for i, route := range cfg.Routes {
		if route.Defer != nil && redisServers(cfg.Redis) == "" {
			need(fmt.Sprintf("routes[%d].defer", i), "keeps writes in Redis until they are applied; give redis a url, sentinel or cluster")
		}
		field := fmt.Sprintf("routes[%d].backend", i)
		switch name := destination(cfg, route); {
		case name == "":
			need(field, "is missing; name a backend that has a url, so that the route can be forwarded")
		case cfg.Backends[name].URL == "" && !told[name]:
			told[name] = true
			need(field, fmt.Sprintf("backend %q has no url to forward to; give it one such as http://127.0.0.1:9000", name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Filters)) {
		if cfg.Filters[name].URL == "" {
			need("filters."+name+".url", "is missing; give a URL that lists every id, one to a line")
		}
	}
	switch s := cfg.Identity; {
	case s == nil || s.JWT != nil || s.Header != "":
	case s.Ask == "":
		need("identity", "has no source; give it ask, jwt or header")
	case cfg.Backends[s.Backend].URL == "":
		need("identity.backend", "must name a backend that has a url, so that it can be asked")
	}
	if cfg.Changes != nil && redisServers(cfg.Redis) == "" {
		need("changes", "reads a Redis Stream; give redis a url, sentinel or cluster")
	}
	return needs
}

// destination names the backend to whose URL a route is forwarded, if there is one.
func destination(cfg gateway.Config, route gateway.Route) string {
	if route.Backend == "" && len(cfg.Backends) == 1 {
		for name := range cfg.Backends {
			return name
		}
	}
	return route.Backend
}

// located gives problems their lines in the file.
func located(path string, problems yamlconfig.Problems) error {
	if len(problems) == 0 {
		return nil
	}
	data, err := yamlconfig.ReadFile(path)
	if err != nil {
		return problems
	}
	_, source := yamlconfig.Decode[gateway.Config](path, data)
	for _, p := range problems {
		source.Report(p.Field, p.Message)
	}
	return source.Err()
}
