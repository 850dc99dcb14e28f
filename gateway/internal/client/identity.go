// Package client says who a request comes from: its address, its identity,
// and the values that a config can name, such as "header:X-Api-Key".
package client

import (
	"context"
	"crypto/sha256"

	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

// Identity has the fields of gateway.Identity.
type Identity struct {
	ID       string
	Plan     string
	Priority queue.Priority
	Exempt   bool
	Limits   *map[string]Allowance
}

// Allowance is what one limit gives to a plan or to a caller. gateway.Allowance is the same type.
type Allowance = struct {
	Rate        limiter.Rate
	Burst       int
	Quota       limiter.Quota
	Concurrency int
}

// identified is a context that holds an Identity, and its key ready made.
type identified struct {
	context.Context
	who     Identity
	key     string // empty without an ID
	vouched *Vouched
}

// Vouched is an identity that the gateway has found for itself, where the application has not yet authenticated the request.
type Vouched struct {
	Identity
	// Owner stands for the identity together with the credentials that showed it.
	Owner string
	key   string
}

// Vouch takes the digest of the credentials.
func Vouch(who Identity, credentials [sha256.Size]byte) *Vouched {
	return &Vouched{Identity: who, Owner: "\x00" + string(credentials[:]) + who.ID, key: ValueKey(who.ID)}
}

// WithVouched returns a context that holds who, or nobody if that is nil.
func WithVouched(ctx context.Context, who *Vouched) context.Context {
	if who == nil {
		return &identified{Context: ctx}
	}
	return &identified{Context: ctx, who: who.Identity, key: who.key, vouched: who}
}

// VouchedIn returns nil if the identity in ctx is the application's own, or there is none.
func VouchedIn(ctx context.Context) *Vouched { return identify(ctx).vouched }

type identityKey struct{}

func (c *identified) Value(key any) any {
	if key == (identityKey{}) {
		return c
	}
	return c.Context.Value(key)
}

var anonymous = &identified{}

// WithIdentity returns a context that holds who.
func WithIdentity(ctx context.Context, who Identity) context.Context {
	c := &identified{Context: ctx, who: who}
	if who.ID != "" {
		c.key = ValueKey(who.ID)
	}
	return c
}

func identify(ctx context.Context) *identified {
	if c, ok := ctx.Value(identityKey{}).(*identified); ok {
		return c
	}
	return anonymous
}

// IdentityOf returns the identity in ctx, or the zero one.
func IdentityOf(ctx context.Context) Identity { return identify(ctx).who }

// IdentityKey returns the key of the identity in ctx, or "".
func IdentityKey(ctx context.Context) string { return identify(ctx).key }

// SameIdentity reports whether the identities in a and b come from one call of WithIdentity.
func SameIdentity(a, b context.Context) bool { return identify(a) == identify(b) }

// Prioritize applies the caller's priority to that of a route: High and
// Critical raise it to their own, and Low lowers it by one step.
func (who Identity) Prioritize(route queue.Priority) queue.Priority {
	switch {
	case who.Priority > queue.Normal:
		return min(max(route, who.Priority), queue.Critical)
	case who.Priority < queue.Normal:
		return max(route-1, queue.Low)
	}
	return route
}
