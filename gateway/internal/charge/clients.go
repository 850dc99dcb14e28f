package charge

import (
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/topclients"
	"github.com/snowshed/snowshed/limiter"
)

// Clients is what holds for clients on every route.
type Clients struct {
	// Blocks knows who is blocked.
	Blocks *limiter.Limiter
	// Keys select the values, beside the address and the identity, by which a client can be blocked.
	Keys   []client.Selector
	Exempt client.Ranges
	Top    *Top
}

// blocked returns how much longer the client is blocked, or 0.
func (c *Clients) blocked(from *client.Request) (left time.Duration) {
	if !c.Blocks.AnyBlocked() {
		return 0
	}
	var room [client.MaxName]byte
	left = c.Blocks.Blocked(client.KindAddress, string(from.AppendAddressName(room[:0])[len(client.KindAddress+":"):]))
	if key := client.IdentityKey(from.HTTP.Context()); key != "" {
		left = max(left, c.Blocks.Blocked(client.KindIdentity, client.ShownID(key)), c.keyBlocked(key))
	}
	for _, s := range c.Keys {
		if value := s.Value(from.HTTP); value != "" {
			left = max(left, c.keyBlocked(client.ValueKey(value)))
		}
	}
	return left
}

func (c *Clients) keyBlocked(key string) time.Duration {
	if !c.Blocks.AnyBlocked() {
		return 0
	}
	var room [client.MaxName]byte
	return c.Blocks.Blocked(client.KindKey, string(client.AppendDigest(room[:0], key)))
}

// Top keeps the heaviest clients. A request counts for its caller, and for its
// credential if a limit has read one.
type Top struct {
	started                        time.Time
	requests, refused, backendTime topclients.Table
}

// NewTop returns an empty Top.
func NewTop() *Top { return &Top{started: time.Now()} }

// names is a set of the ways in which a request can be named.
type names uint8

const (
	byAddress names = 1 << iota
	byIdentity
	byCredential
)

// add counts a request under those of its names that are not in skip, and returns all of them.
func (t *Top) add(table *topclients.Table, scope string, weight int64, rc *Receipt, from *client.Request, skip names) (used names) {
	var room [client.MaxName]byte
	now := time.Since(t.started)
	if used = byAddress; client.IdentityKey(from.HTTP.Context()) != "" {
		used = byIdentity
	}
	if used&skip == 0 {
		table.Add(now, scope, from.AppendCallerName(room[:0]), weight)
	}
	if rc.credential == "" {
		return used
	}
	if skip&byCredential == 0 {
		table.Add(now, scope, client.AppendKeyName(room[:0], rc.credential), weight)
	}
	return used | byCredential
}

func (t *Top) noteRequest(rc *Receipt, from *client.Request, refused bool) {
	if rc.counted |= t.add(&t.requests, "", 1, rc, from, rc.counted); refused {
		t.NoteRefusal(rc, from)
	}
}

// NoteRefusal counts a request that the gateway turned away.
func (t *Top) NoteRefusal(rc *Receipt, from *client.Request) { t.add(&t.refused, "", 1, rc, from, 0) }

// NoteCall counts the time that a request spent in a backend.
func (t *Top) NoteCall(rc *Receipt, from *client.Request, backend string, took time.Duration) {
	t.add(&t.backendTime, backend, int64(took), rc, from, 0)
}

// Lists returns the n heaviest clients by each measure. In the last, Scope is the backend and Weight is a duration.
func (t *Top) Lists(n int) (requests, refused, backendTime []topclients.Client) {
	now := time.Since(t.started)
	return t.requests.Top(now, n), t.refused.Top(now, n), t.backendTime.Top(now, n)
}
