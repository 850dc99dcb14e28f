package gateway

import (
	"context"
	"net/netip"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/limiter"
	"github.com/snowshed/snowshed/queue"
)

// Identity is who a client is, by the application's own authentication or by the config's IdentitySource.
type Identity struct {
	// ID is the value of the "identity" key in limits and caches. A request
	// that has one counts as having credentials.
	ID string
	// Plan picks a rate from a limit's Plans.
	Plan string
	// Priority changes that of the client's requests at a backend: High and
	// Critical raise it to their own, and Low lowers it by one step. Default: the route's.
	Priority queue.Priority
	// Exempt frees the client from the routes' limits. Blocks and the backends' own bounds still apply.
	Exempt bool
	// Limits gives the client an allowance of its own under named limits, in place
	// of its plan's. It does not apply to limits keyed by ip or global, and an
	// allowance of the wrong kind is ignored. The map must not change afterwards.
	Limits *map[string]Allowance
}

// Allowance is what one limit gives to a client: a Rate, a Quota or a Concurrency,
// whichever the limit has. Burst defaults to the limit's, scaled to the Rate.
type Allowance = struct {
	Rate        limiter.Rate
	Burst       int
	Quota       limiter.Quota
	Concurrency int
}

// WithIdentity returns a context for the rest of an authenticated request.
func WithIdentity(ctx context.Context, who Identity) context.Context {
	return client.WithIdentity(ctx, client.Identity(who))
}

// IdentityFrom returns what WithIdentity put in ctx, or whom the gateway has identified
// on a configured route. Otherwise it returns the zero Identity.
func IdentityFrom(ctx context.Context) Identity { return Identity(client.IdentityOf(ctx)) }

// AddressFrom returns the client's address, behind the trusted proxies, from
// the context of a request that has passed a mount of the gateway. It is not
// valid for any other context, or for a client that has no IP address.
func (g *Gateway) AddressFrom(ctx context.Context) netip.Addr {
	return g.engine.AddressFrom(ctx)
}

// Forget makes the fleet forget what it remembers of a user's credentials, and the copies that
// it keeps for them. Call it when you end the user's sessions, or change their plan or rights.
// fleetWide is false if Redis is away; the other instances then follow when it is back.
func (g *Gateway) Forget(ctx context.Context, id string) (fleetWide bool, err error) {
	return g.Purge(ctx, Purge{Tags: []string{identify.UserTag(id)}})
}

// IdentityStatus counts the requests that showed credentials, from the gateway's start.
type IdentityStatus struct {
	// Asked were identified by a lookup or by checking a token, and Remembered by a recent one.
	Asked      uint64 `json:"asked"`
	Remembered uint64 `json:"remembered"`
	// Refused showed credentials that name nobody.
	Refused uint64 `json:"refused"`
	// For the others the lookup failed or was too slow. Stale were identified by an older answer, and Failed were not.
	Stale  uint64 `json:"stale"`
	Failed uint64 `json:"failed"`
}

func (p *policy) identityStatus() *IdentityStatus {
	if s := p.cfg.Identity; s == nil || s.Header != "" {
		return nil
	}
	c := p.gateway.lookups
	return &IdentityStatus{
		Asked: uint64(c.Asked.Value()), Remembered: uint64(c.Remembered.Value()), Refused: uint64(c.Refused.Value()),
		Stale: uint64(c.Stale.Value()), Failed: uint64(c.Failed.Value()),
	}
}
