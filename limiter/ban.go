package limiter

import (
	"context"
	"net/url"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/denylist"
)

// maxBanText bounds the client's name in a ban's label.
const maxBanText = 256

// Ban is a key that a limit refuses outright.
type Ban struct {
	// Limit is the limit's Name.
	Limit string
	// Client is what [Limit.BanLabel] made of the key, or else empty.
	Client string
	// For is how much longer the ban lasts.
	For time.Duration
}

// Bans returns the n bans of the fleet that have most time left, longest first,
// and how many are in force. It never calls Redis.
func (l *Limiter) Bans(n int) (bans []Ban, total int) {
	entries, total := l.bans.Longest(n)
	for _, e := range entries {
		escaped, client, _ := strings.Cut(e.Label, " ")
		name, _ := url.QueryUnescape(escaped)
		bans = append(bans, Ban{Limit: name, Client: client, For: e.Left})
	}
	return bans, total
}

// banID leaves the rate out, so that a ban holds when the rate changes.
func (r *Rule) banID(key string) denylist.ID { return denylist.IDOf(r.limit.Name, key) }

func (r *Rule) banLeft(key string) time.Duration {
	if r.limit.Ban == 0 || r.limiter.bans.Empty() {
		return 0
	}
	return r.limiter.bans.Left(r.banID(key))
}

// ban returns how long the key is banned: for Limit.Ban, or until it has tokens again.
func (r *Rule) ban(key string, untilTokens time.Duration) time.Duration {
	if left := r.banLeft(key); left > 0 {
		return left
	}
	d := max(r.limit.Ban, untilTokens)
	var client string
	if r.limit.BanLabel != nil {
		client = r.limit.BanLabel(key)
	}
	label := url.QueryEscape(r.limit.Name) + " " + client[:min(len(client), maxBanText)]
	_ = r.limiter.bans.Add(r.banID(key), label, d) // a full list evicts
	return d
}

func (r *Rule) decideOrBan(ctx context.Context, key string, req request, res *Reservation) {
	left := r.banLeft(key)
	if left == 0 {
		r.decideRate(ctx, key, req, res)
		if res.Allowed || res.Waited > 0 || !res.bucket.earnsBan(ctx, req) {
			return
		}
		left = r.ban(key, res.RetryAfter)
	}
	res.Decision = Decision{Banned: true, RetryAfter: left, Reset: left}
}

// earnsBan takes the lock. It judges a request that was just refused.
func (b *bucket) earnsBan(ctx context.Context, req request) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	from, a := b.source(b.calls.failed), b.account
	switch {
	case from == fromOutage && req.onOutage == Deny, b.untilTurn(req.cost) <= req.patience:
		return false // it was not refused for lack of tokens
	case b.shareCost > 1:
		// A share runs out early, so the key must also ask for what the other shares hold.
		a = b.openAccount()
		if a.reserved == 0 {
			a.refusedTokens += req.cost
		}
		return float64(a.refusedTokens) > b.rule.burst*(1-1/b.shareCost)+1
	case !a.reserves():
		return true
	}
	// The tokens may be with requests, on any instance, that will be refunded.
	a.refusedAt = b.at + 1
	// Redis is asked once after each other call, not for each refusal.
	if !b.countedOut(req.cost) && from == fromRedis && !b.calls.inFlight && a.countedAsOf != b.calls.finished {
		b.send(ctx)
	}
	return b.countedOut(req.cost)
}

// count records tokens that are spent for good.
func (b *bucket) count(tokens int) {
	if a := b.account; tokens > 0 {
		a.countedUntil = min(max(a.countedUntil, b.at)+b.rule.timeFor(float64(tokens)), b.at+maxRefill)
		if b.rule.limiter.link != nil {
			a.unsentCounted += tokens
		}
	}
}

// countedOut reports whether settled requests alone leave less than cost in the bucket.
func (b *bucket) countedOut(cost int) bool {
	return b.rule.burst-b.rule.tokensIn(max(0, b.account.countedUntil-b.at))+epsilon < float64(cost)
}
