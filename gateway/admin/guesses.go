package admin

import (
	"crypto/sha256"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Wrong tokens are limited for each client, so that one who guesses does not
// lock the operator out. A client past its limit is refused whatever token it
// sends: if the right one still passed, the guessing could go on.
//
// Behind a load balancer all clients share the peer's address, so a client is a
// peer together with the last address in X-Forwarded-For, which the balancer
// wrote. A direct peer can forge that header, and an IPv6 peer has many
// addresses, so the peer's network has a limit too. It is larger than a client's,
// and one client cannot use it up.
var (
	clientLimit  = guessLimit{burst: 10, every: 3 * time.Second}
	networkLimit = guessLimit{burst: 30, every: time.Second}
)

// maxGuessers bounds the sources that are remembered. Beyond it, any one is forgotten for each new one.
const maxGuessers = 10_000

type guessLimit struct {
	burst int
	every time.Duration
}

// source is a client, or the network of a peer.
type source struct {
	peer, forwarded netip.Prefix
	limit           guessLimit
}

type guesser struct {
	allowance *rate.Limiter
	last      [sha256.Size]byte
}

// guesses counts wrong tokens by their source. It is safe for concurrent use.
type guesses struct {
	mu       sync.Mutex
	guessers map[source]*guesser
}

// try returns how long the sender of r must wait before a token is judged. If
// that is 0 and the token is wrong, it counts the guess.
func (g *guesses) try(r *http.Request, token [sha256.Size]byte, right bool) (wait time.Duration) {
	client, network := sourcesOf(r)
	g.mu.Lock()
	defer g.mu.Unlock()
	// A script or a tab with an outdated token repeats it, and that is no new guess.
	if known := g.guessers[client]; known != nil && known.last == token {
		return 0
	}
	if wait = max(g.wait(client), g.wait(network)); wait == 0 && !right {
		g.count(client, token)
		g.count(network, token)
	}
	return wait
}

func (g *guesses) wait(s source) time.Duration {
	known := g.guessers[s]
	if known == nil {
		return 0
	}
	return time.Duration(max(1-known.allowance.Tokens(), 0) * float64(s.limit.every))
}

func (g *guesses) count(s source, token [sha256.Size]byte) {
	known := g.guessers[s]
	if known == nil {
		for other := range g.guessers {
			if len(g.guessers) < maxGuessers {
				break
			}
			delete(g.guessers, other)
		}
		known = &guesser{allowance: rate.NewLimiter(rate.Every(s.limit.every), s.limit.burst)}
		g.guessers[s] = known
	}
	known.allowance.Reserve()
	known.last = token
}

func sourcesOf(r *http.Request) (client, network source) {
	peer := parseAddr(r.RemoteAddr)
	var forwarded netip.Addr
	if lines := r.Header.Values("X-Forwarded-For"); len(lines) > 0 {
		last := lines[len(lines)-1]
		forwarded = parseAddr(strings.TrimSpace(last[strings.LastIndexByte(last, ',')+1:]))
	}
	return source{peer: prefixOf(peer, 64), forwarded: prefixOf(forwarded, 48), limit: clientLimit},
		source{peer: prefixOf(peer, 48), limit: networkLimit}
}

// parseAddr takes an address with or without a port, and returns the zero address for anything else.
func parseAddr(text string) netip.Addr {
	addr, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		addr = withPort.Addr()
	}
	return addr.Unmap()
}

// prefixOf keeps an IPv4 address whole.
func prefixOf(addr netip.Addr, ipv6Bits int) netip.Prefix {
	prefix, _ := addr.Prefix(min(ipv6Bits, addr.BitLen()))
	return prefix
}
