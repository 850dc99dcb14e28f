package gateway

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/limiter"
)

// limits compiles a route's limits into it.
func (b builder) limits(rt *route) (err error) {
	buckets, kinds := b.policy.gateway.limiter, map[string]int{}
	for _, l := range rt.Limits {
		cfg, err := l.compile(rt.run.Mode.Buckets())
		if err != nil {
			return err
		}
		if l.Name == "" {
			kinds[cfg.Key.Kind]++
			cfg.Label = numbered(cfg.Key.Kind, kinds[cfg.Key.Kind])
			cfg.ID = rt.Name + "#" + cfg.Label
			for slices.ContainsFunc(rt.Limits, func(other Limit) bool { return other.Name == cfg.Label }) {
				cfg.Label += "#"
			}
		}
		built, err := charge.New(buckets, cfg)
		if err != nil {
			return err
		}
		rt.limits = append(rt.limits, built)
	}
	charge.Sort(rt.limits)
	rt.run.Limits.All = rt.limits
	// In front of a room there are only limits by address, so that waiters spend no others.
	late := func(l *charge.Limit) bool { return l.NeedsIdentity() || rt.Room != "" && l.Key.Kind != "ip" }
	rt.run.Limits.Early = slices.DeleteFunc(slices.Clone(rt.limits), late)
	rt.run.Limits.Before = rt.limits
	if b.policy.cfg.Identity != nil || rt.Room != "" {
		rt.run.Limits.Before = rt.run.Limits.Early
		rt.run.Limits.After = slices.DeleteFunc(slices.Clone(rt.limits), func(l *charge.Limit) bool { return !late(l) })
	}
	if rt.run.Match.Method == "" || rt.run.Match.Method == http.MethodOptions {
		rt.run.Limits.Preflights, err = charge.Preflights(buckets, rt.Name, rt.limits)
	}
	return err
}

func numbered(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprint(name, "-", n)
}

func (l Limit) compile(set charge.Set) (cfg charge.Config, err error) {
	cfg = charge.Config{
		ID: l.Name, Label: l.Name, Set: set, Key: client.ParseSelector(l.Key),
		Rate: l.Rate, Burst: l.Burst, Quota: l.Quota, Concurrency: l.Concurrency, Plans: l.allowances(),
		Cost: l.Cost, CostFrom: client.ParseSelector(l.CostFrom), Count: l.Count, Ban: l.Ban, OnOutage: l.OnOutage,
	}
	if l.KeyFunc != nil {
		cfg.Key = client.Selector{Kind: "custom", Func: l.KeyFunc}
	}
	if set == charge.Real {
		cfg.Wait = l.Wait
	}
	cfg.Location, err = time.LoadLocation(l.Timezone)
	return cfg, err
}

// Spend takes one token from a named limit, on a handler's behalf: for each
// e-mail that it sends to an account, say. key is the value that the limit's key would
// have, and the plan is that of ctx's Identity. It does not wait in line,
// and a limit that is on no enforced route allows everything.
func (g *Gateway) Spend(ctx context.Context, limitName, key string) (limiter.Decision, error) {
	l, err := g.findLimit(limitName)
	if err != nil {
		return limiter.Decision{}, err
	}
	d, err := l.Spend(ctx, key, g.engine.LimitSwitches())
	if err != nil {
		return d, fmt.Errorf("gateway: %w", err)
	}
	if l.Set == charge.Trial {
		d.Allowed, d.RetryAfter, d.Banned = true, 0, false
	}
	return d, nil
}

// SetCost gives the real cost of the request whose context is ctx, in place of
// what it reserved and of any header. Call it before the handler returns; the
// last call stands, so a stream can report as it goes. It applies to the named
// limits, or with no names to all that have a Cost or a CostFrom. It reports
// whether there was one, and ignores a negative cost.
func (g *Gateway) SetCost(ctx context.Context, cost int, limitNames ...string) bool {
	return g.engine.SetCost(ctx, cost, limitNames)
}

// Usage reads where a client stands under a named limit, without spending. key
// is as for Spend, and the plan and the allowance are those of ctx's Identity.
func (g *Gateway) Usage(ctx context.Context, limitName, key string) (limiter.Usage, error) {
	l, err := g.findLimit(limitName)
	if err != nil {
		return limiter.Usage{}, err
	}
	return l.Usage(ctx, key, g.engine.LimitSwitches()), nil
}

// ResetUsage gives a client the whole of a named limit back, on every instance,
// and ends its debt and its ban. key is as for Spend. While Redis is away it
// fails with an error that matches redislink.ErrUnavailable.
func (g *Gateway) ResetUsage(ctx context.Context, limitName, key string) error {
	l, err := g.findLimit(limitName)
	if err != nil {
		return err
	}
	return l.Reset(ctx, key, g.engine.LimitSwitches())
}

func (g *Gateway) findLimit(id string) (*charge.Limit, error) {
	if l := g.limitNamed(id); l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("gateway: no limit is named %q", id)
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
