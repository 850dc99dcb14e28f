package gateway

import (
	"context"
	"fmt"
	"slices"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/limiter"
)

// limits compiles a route's limits into it.
func (b builder) limits(rt *route) error {
	labels := map[string]int{}
	for _, l := range rt.Limits {
		cfg := charge.Config{
			ID: l.Name, Label: l.Name, Set: rt.mode.buckets(), Key: client.ParseSelector(l.Key),
			Rate: l.Rate, Burst: l.Burst, Plans: l.Plans, OnOutage: l.OnOutage,
		}
		if l.KeyFunc != nil {
			cfg.Key = client.Selector{Kind: "custom", Func: l.KeyFunc}
		}
		if l.Name == "" {
			cfg.Label = cfg.Key.Kind
			if labels[cfg.Key.Kind]++; labels[cfg.Key.Kind] > 1 {
				cfg.Label += fmt.Sprint("-", labels[cfg.Key.Kind])
			}
			cfg.ID = rt.Name + "#" + cfg.Label
		}
		if cfg.Set == charge.Real && l.Wait > 0 {
			cfg.Wait, rt.waitsForTokens = l.Wait, true
		}
		built, err := charge.New(b.policy.gateway.limiter, cfg)
		if err != nil {
			return err
		}
		rt.limits = append(rt.limits, built)
	}
	charge.Sort(rt.limits)
	rt.charged = rt.limits
	rt.anonymous = slices.DeleteFunc(slices.Clone(rt.limits), (*charge.Limit).NeedsIdentity)
	return nil
}

// Spend takes one token from a named limit, on a handler's behalf: for each
// failed login to an account, say. key is the value that the limit's key would
// have, and the plan is that of ctx's Identity. It does not wait in line,
// and a limit that is on no enforced route allows everything.
func (g *Gateway) Spend(ctx context.Context, limitName, key string) (limiter.Decision, error) {
	l := g.limitNamed(limitName)
	if l == nil {
		return limiter.Decision{}, fmt.Errorf("gateway: no limit is named %q", limitName)
	}
	d := l.Spend(ctx, key, g.switches.Load().forLimits())
	if l.Set == charge.Trial {
		d.Allowed, d.RetryAfter = true, 0
	}
	return d, nil
}

func (g *Gateway) limitNamed(id string) *charge.Limit {
	if l := g.policy.Load().limits[id]; l != nil {
		return l
	}
	for _, rt := range g.attachedRoutes() {
		if i := slices.IndexFunc(rt.limits, func(l *charge.Limit) bool { return l.ID == id }); i >= 0 {
			return rt.limits[i]
		}
	}
	return nil
}
