package charge

import (
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/internal/blocks"
)

// Clients is what holds for clients on every route.
type Clients struct {
	Blocks *blocks.List
	// Keys select the values, beside the address, the identity and plain credentials, by which a client can be blocked.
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
			left = max(left, c.keyBlocked(s.KeyOf(value)))
		}
	}
	return max(left, c.credentialBlocked(from.HTTP))
}

// credentialBlocked is a function of its own so that its loop allocates only while somebody is blocked.
func (c *Clients) credentialBlocked(r *http.Request) (left time.Duration) {
	for key := range client.CredentialKeys(r) {
		left = max(left, c.keyBlocked(key))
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

// Exempts reports whether no limit applies to the client's address.
func (c *Clients) Exempts(from *client.Request) bool {
	if !from.Within(c.Exempt) {
		return false
	}
	from.Address() // which warns of a proxy that is not trusted, since all of its clients are exempt
	return true
}
