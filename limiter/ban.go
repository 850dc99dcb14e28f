package limiter

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/internal/replica"
)

const (
	// maxBanText bounds the client's name in a ban's label.
	maxBanText = 256
	maxPardons = 1024
)

// ErrNoBan says that there is no such ban to lift.
var ErrNoBan = errors.New("limiter: no such ban is in force")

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
	var longest []replica.Record
	for _, r := range l.bans.All() {
		total++
		if at, _ := slices.BinarySearchFunc(longest, r, func(a, b replica.Record) int { return b.Until.Compare(a.Until) }); at < n {
			longest = slices.Insert(longest[:min(len(longest), n-1)], at, r)
		}
	}
	for _, r := range longest {
		bans = append(bans, banOf(r))
	}
	return bans, total
}

func banOf(r replica.Record) Ban {
	escaped, client, _ := strings.Cut(r.Text, " ")
	name, _ := url.QueryUnescape(escaped)
	return Ban{Limit: name, Client: client, For: time.Until(r.Until)}
}

// newBans returns a set that evicts, so a change to it cannot fail.
func newBans(link *redisio.Link, key string, size int) *replica.Set {
	return replica.New(replica.Config{Link: link, Format: &replica.Log{Key: keyspace + key}, Size: size, Evict: true})
}

// LiftBan ends a client's bans under the named limits, as [Limiter.Bans] lists
// them. It works without Redis; shared is then false, and the others follow later.
//
// A key with an empty bucket would earn a new ban at once, and a ban does not
// give its key away. So LiftBan leaves a pardon, and the key's next request resets its bucket.
func (l *Limiter) LiftBan(ctx context.Context, client string, limits ...string) (shared bool, err error) {
	err = ErrNoBan
	for id, r := range l.bans.All() {
		if b := banOf(r); b.Client == client && slices.Contains(limits, b.Limit) {
			_, _ = l.pardons.Change(ctx, func() error { return l.pardons.Put(id, "", r.Until) })
			shared, err = l.bans.Change(ctx, func() error { return l.bans.Remove(id) })
		}
	}
	return shared, err
}

// usePardon resets the bucket of a key whose ban was lifted. The pardon ends
// last, so that no request finds the bucket empty and the pardon gone.
func (r *Rule) usePardon(ctx context.Context, key string) {
	l := r.limiter
	if l.pardons.Empty() || l.pardons.Left(r.banID(key)) == 0 {
		return
	}
	if r.Reset(ctx, key) != nil {
		r.clear(key)
		_ = l.bans.Remove(r.banID(key))
	}
	_ = l.pardons.Remove(r.banID(key))
}

// banID leaves the rate out, so that a ban holds when the rate changes.
func (r *Rule) banID(key string) string { return replica.IDOf(r.limit.Name, key) }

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
	_ = r.limiter.bans.Put(r.banID(key), label, time.Now().Add(d))
	return d
}

func bannedFor(d time.Duration) Decision { return Decision{Banned: true, RetryAfter: d, Reset: d} }

// earnsBan judges a request that was just refused.
func (b *bucket) earnsBan(ctx context.Context, req request) bool {
	from, a := b.source(b.failed), b.account
	switch {
	case from == fromOutage && req.limit.OnOutage == Deny, b.untilTurn(req.cost) <= req.patience:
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
	if !b.countedOut(req.cost) && from == fromRedis && !b.inFlight && a.countedAsOf != b.calls {
		b.exchange(ctx, false)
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
