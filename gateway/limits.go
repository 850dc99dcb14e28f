package gateway

import (
	"context"
	"fmt"

	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/limiter"
)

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

func (g *Gateway) findLimit(name string) (*charge.Limit, error) {
	l, err := g.engine.LimitNamed(name)
	if err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	return l, nil
}
