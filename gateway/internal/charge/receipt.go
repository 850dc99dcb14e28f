package charge

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/limiter"
)

// Receipt lists what one mount of the gateway has charged to a request. Call
// Inherit, Take, and then Settle. It must not be copied.
type Receipt struct {
	earlier *Receipt // that of the mount outside this one
	set     Set
	tokens  []token
	refusal int  // the index of the token that was refused, plus 1
	settles bool // it or an earlier receipt has a token to settle
	// credential is the first key that was read from a value which can be one.
	credential string
	// counted holds the kinds of name under which the request is among the top clients.
	counted names

	// mu, of the outermost receipt, guards what changes in tokens after Take.
	mu sync.Mutex
	// tokenRoom saves a request with one limit an allocation.
	tokenRoom [1]token
	state     string // the RateLimit field, once it is set
}

// token is one limit's answer to a request.
type token struct {
	limit *Limit
	tier  *tier
	key   string
	limiter.Reservation
	returned bool
	bill     bill
}

// Decision is the answer of all of a route's limits.
type Decision struct {
	// RefusedBy is the ID of the limit that refused the request, or "".
	RefusedBy string
	// Blocked says that an operator has blocked the client.
	Blocked    bool
	RetryAfter time.Duration
	// QuotaZone is the time zone of a quota that is used up until RetryAfter, and otherwise nil.
	QuotaZone *time.Location
	// Waited is the time spent in the limits' lines.
	Waited time.Duration
}

// Refused reports whether the request must not go on.
func (d Decision) Refused() bool { return d.Blocked || d.RefusedBy != "" }

// Inherit starts a receipt for one set of buckets. What earlier mounts have
// charged to that set is not charged again.
func (rc *Receipt) Inherit(earlier *Receipt, set Set) {
	rc.set, rc.tokens = set, rc.tokenRoom[:0]
	if earlier.tokens != nil {
		rc.earlier, rc.settles, rc.credential, rc.counted = earlier, earlier.settles, earlier.credential, earlier.counted
	}
}

func (rc *Receipt) lock() *sync.Mutex {
	for rc.earlier != nil {
		rc = rc.earlier
	}
	rc.mu.Lock()
	return &rc.mu
}

// each visits the tokens that this mount and the earlier ones took from a set, earliest first.
func (rc *Receipt) each(set Set, visit func(*token)) {
	if rc.earlier != nil {
		rc.earlier.each(set, visit)
	}
	for i := range rc.tokens {
		if rc.set == set && i+1 != rc.refusal {
			visit(&rc.tokens[i])
		}
	}
}

func (rc *Receipt) has(id string) (found bool) {
	rc.each(rc.set, func(t *token) { found = found || t.limit.ID == id })
	return found
}

// Take charges each limit that the request has not paid yet. If the client is
// blocked or exempt, or a limit refuses, all that it has paid is given back.
func (rc *Receipt) Take(ctx context.Context, limits []*Limit, from *client.Request, clients *Clients, o *Overrides) (d Decision) {
	who := client.IdentityOf(ctx)
	d.RetryAfter = clients.blocked(from)
	switch {
	case d.RetryAfter > 0:
		d.Blocked = true
		rc.giveBack(ctx)
	case who.Exempt || clients.Exempts(from):
		rc.giveBack(ctx)
		rc.refusal = exempt
	default:
		if d = rc.take(ctx, limits, from, who, clients, o); d.Refused() {
			rc.giveBack(ctx)
		}
	}
	clients.Top.noteRequest(rc, from, who.ID != "")
	if d.Refused() {
		clients.Top.NoteRefusal(rc, from, d.RefusedBy)
	}
	return d
}

// Credential returns the key of the limit that refused, if that was read from
// the request, or else the first that was. It is "" if there is none.
func (rc *Receipt) Credential() string {
	if rc.refusal > 0 {
		if t := &rc.tokens[rc.refusal-1]; client.IsValueKey(t.key) && t.limit.Key.Kind != "identity" {
			return t.key
		}
	}
	return rc.credential
}

// exempt is the refusal of a receipt to which no limit applies.
const exempt = -1

func (rc *Receipt) take(ctx context.Context, limits []*Limit, from *client.Request, who client.Identity, clients *Clients, o *Overrides) (d Decision) {
	rc.tokens = slices.Grow(rc.tokens, len(limits))
	for _, l := range limits {
		if rc.has(l.ID) {
			continue
		}
		key := from.Key(l.Key)
		if client.IsValueKey(key) && l.Key.Kind != "identity" {
			if rc.credential == "" && l.Key.Kind != "param" {
				rc.credential = key
			}
			if left := clients.keyBlocked(key); left > 0 {
				return Decision{Blocked: true, RetryAfter: left, Waited: d.Waited}
			}
		}
		tier, open := l.tierUnder(who, o)
		rc.tokens = rc.tokens[:len(rc.tokens)+1]
		t := &rc.tokens[len(rc.tokens)-1]
		t.limit, t.tier, t.key = l, tier, key
		switch {
		case !open:
			t.Decision = shut
		case l.Settles():
			t.Reservation, rc.settles = tier.Reserve(ctx, key, l.reserved()), true
		default:
			t.Decision = tier.Wait(ctx, key)
		}
		d.Waited += t.Waited
		if !t.Allowed {
			d.RefusedBy, d.RetryAfter = l.ID, max(t.RetryAfter, 1)
			if l.Quota.Count > 0 && open && !t.Banned && t.RetryAfter == t.Reset {
				d.QuotaZone = cmp.Or(l.Location, time.UTC)
			}
			t.Reset, rc.refusal = d.RetryAfter, len(rc.tokens)
			break
		}
	}
	return d
}

func (rc *Receipt) giveBack(ctx context.Context) {
	if rc.earlier == nil && len(rc.tokens) == min(1, rc.refusal) {
		return
	}
	defer rc.lock().Unlock()
	rc.each(rc.set, func(t *token) {
		switch {
		case t.returned:
			return
		case t.limit.Settles():
			t.Settle(ctx, 0)
		default:
			t.tier.Return(t.key)
		}
		t.returned, t.Remaining = true, t.Remaining+t.limit.reserved()
	})
}
