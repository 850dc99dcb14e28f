package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/limiter"
)

// spentToken is one limit's answer to a request.
type spentToken struct {
	limit *limit
	tier  *tier
	key   string
	limiter.Decision
}

// shut is the answer of a limit under ControlLimitShut.
var shut = limiter.Decision{RetryAfter: time.Second, Reset: time.Second}

// spendLimits takes a token from each limit, or from none, and reports whether the request goes on.
func (x *exchange) spendLimits(limits []*limit) bool {
	if len(limits) == 0 || x.route.Mode == Off || x.outer.warming || x.event.Outcome != "" {
		return true
	}
	switches := x.gateway.switches.Load()
	for _, l := range limits {
		if slices.ContainsFunc(x.spent, func(s spentToken) bool { return s.limit.id == l.id }) {
			continue
		}
		token := x.spend(l, switches)
		x.event.Waited += token.Waited
		if !token.Allowed {
			return !x.overLimit(token)
		}
		x.spent = append(x.spent, token)
	}
	x.stateLimits()
	return true
}

func (x *exchange) spend(l *limit, switches *switches) spentToken {
	plan := ""
	if len(l.plans) > 0 {
		plan = identityOf(x.r.Context()).Plan
	}
	token := spentToken{limit: l, tier: l.tierFor(plan, switches.rateOf(ControlLimit, l.id)), key: x.keyOf(l)}
	switch {
	case switches.has(ControlLimitShut, l.id):
		token.Decision = shut
	case x.route.Mode == Shadow:
		token.Decision = token.tier.Allow(x, token.key)
	default:
		if l.Wait > 0 {
			x.watchForHangUp()
		}
		token.Decision = token.tier.Wait(x, token.key)
	}
	return token
}

func (x *exchange) keyOf(l *limit) string {
	var value string
	switch l.key.kind {
	case "global":
		return ""
	case "ip":
	case "custom":
		value = l.KeyFunc(x.r)
	case "param":
		value = x.param(l.key.name)
	default:
		value = l.key.value(x.r)
	}
	if value == "" {
		return x.route.policy.clientKey(x.r)
	}
	return valueKey(value)
}

// overLimit gives the other limits their tokens back, and reports whether the request was refused.
func (x *exchange) overLimit(refusal spentToken) bool {
	for i := range x.spent {
		x.spent[i].tier.Return(x.spent[i].key)
		x.spent[i].Remaining++
	}
	// The refusing limit comes first, for clients that read only one.
	refusal.Reset = max(refusal.RetryAfter, 1)
	x.spent = slices.Insert(x.spent, 0, refusal)
	x.stateLimits()
	x.event.Limit = refusal.limit.id
	outcome := OutcomeLimited
	if refusal.Waited > 0 && errors.Is(x.Err(), context.Canceled) {
		outcome = OutcomeGone
	}
	return x.turnAway(outcome, Refusal{Status: http.StatusTooManyRequests, Message: limitedMessage, RetryAfter: refusal.Reset})
}

// stateLimits sets the RateLimit fields.
func (x *exchange) stateLimits() {
	if x.route.Mode != Enforce || len(x.spent) == 0 {
		return
	}
	policy, state := x.spent[0].tier.policy, make([]byte, 0, 128)
	for i, s := range x.spent {
		if i > 0 {
			policy, state = []string{policy[0] + ", " + s.tier.policy[0]}, append(state, ", "...)
		}
		state = strconv.AppendInt(append(append(state, s.limit.label...), ";r="...), int64(s.Remaining), 10)
		state = strconv.AppendInt(append(state, ";t="...), wholeSeconds(s.Reset), 10)
	}
	x.fieldRoom[0] = string(state)
	h := x.w.Header()
	h["Ratelimit-Policy"], h["Ratelimit"] = policy, x.fieldRoom[:]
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
	switch addr, isAddress := parseHop(key); {
	case l.key.kind == "global":
		key = ""
	case l.key.kind == "ip" && isAddress:
		key = addressKey(addr)
	default:
		key = valueKey(key)
	}
	d, switches := shut, g.switches.Load()
	if !switches.has(ControlLimitShut, l.id) {
		d = l.tierFor(identityOf(ctx).Plan, switches.rateOf(ControlLimit, l.id)).Allow(ctx, key)
	}
	if l.rehearsed {
		d.Allowed, d.RetryAfter = true, 0
	}
	return d, nil
}

func (g *Gateway) limitNamed(id string) *limit {
	if l := g.policy.Load().limits[id]; l != nil {
		return l
	}
	for _, rt := range g.attachedRoutes() {
		if i := slices.IndexFunc(rt.limits, func(l *limit) bool { return l.id == id }); i >= 0 {
			return rt.limits[i]
		}
	}
	return nil
}
