package charge

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/limiter"
)

// Receipt lists what one request has been charged. The zero value is empty. It must not be copied.
type Receipt struct {
	tokens []token
	// These save a request with one limit two allocations.
	tokenRoom [1]token
	fieldRoom [1]string
}

// token is one limit's answer to a request.
type token struct {
	limit *Limit
	tier  *tier
	key   string
	limiter.Decision
}

// Decision is the answer of all of a route's limits.
type Decision struct {
	// RefusedBy is the ID of the limit that refused the request, or "".
	RefusedBy  string
	RetryAfter time.Duration
	// Waited is the time spent in the limits' lines.
	Waited time.Duration
}

// Inherit takes over what an earlier mount of the gateway has charged to one set of buckets.
func (rc *Receipt) Inherit(earlier *Receipt, set Set) {
	rc.tokens = rc.tokenRoom[:0]
	for _, t := range earlier.tokens {
		if t.limit.Set == set {
			rc.tokens = append(rc.tokens, t)
		}
	}
}

// Take takes a token from each limit that the receipt does not have yet. If
// one refuses, every token on the receipt is given back.
func (rc *Receipt) Take(ctx context.Context, limits []*Limit, from *client.Request, o *Overrides) (d Decision) {
	for _, l := range limits {
		if slices.ContainsFunc(rc.tokens, func(t token) bool { return t.limit.ID == l.ID }) {
			continue
		}
		tier, open := l.tierUnder(ctx, o)
		t := token{limit: l, tier: tier, key: from.Key(l.Key), Decision: shut}
		if open {
			t.Decision = tier.Wait(ctx, t.key)
		}
		if d.Waited += t.Waited; !t.Allowed {
			d.RefusedBy, d.RetryAfter = l.ID, max(t.RetryAfter, 1)
			rc.refund()
			// The refusing limit comes first, for clients that read only one.
			t.Reset = d.RetryAfter
			rc.tokens = slices.Insert(rc.tokens, 0, t)
			return d
		}
		rc.tokens = append(rc.tokens, t)
	}
	return d
}

func (rc *Receipt) refund() {
	for i := range rc.tokens {
		rc.tokens[i].tier.Return(rc.tokens[i].key)
		rc.tokens[i].Remaining++
	}
}

// SetFields writes the RateLimit and RateLimit-Policy fields.
func (rc *Receipt) SetFields(h http.Header) {
	if len(rc.tokens) == 0 {
		return
	}
	policy, state := rc.tokens[0].tier.policy, make([]byte, 0, 128)
	for i, t := range rc.tokens {
		if i > 0 {
			policy, state = []string{policy[0] + ", " + t.tier.policy[0]}, append(state, ", "...)
		}
		state = strconv.AppendInt(append(append(state, t.limit.quotedLabel...), ";r="...), int64(t.Remaining), 10)
		state = strconv.AppendInt(append(state, ";t="...), httpx.WholeSeconds(t.Reset), 10)
	}
	rc.fieldRoom[0] = string(state)
	h["Ratelimit-Policy"], h["Ratelimit"] = policy, rc.fieldRoom[:]
}
