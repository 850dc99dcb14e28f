package client

import (
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	// One subscriber usually has a whole IPv6 /64.
	ipv6ClientBits = 64
	maxProxyHops   = 32
)

// Proxies are those whose word on a client's address is believed.
type Proxies struct {
	trusted []netip.Prefix
	log     *slog.Logger
	warned  atomic.Bool
}

// NewProxies trusts the given CIDR ranges.
func NewProxies(ranges []string, log *slog.Logger) (*Proxies, error) {
	p := &Proxies{log: log}
	for _, text := range ranges {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, err
		}
		p.trusted = append(p.trusted, prefix)
	}
	return p, nil
}

// clientKey is the address under which r's client is counted.
func (p *Proxies) clientKey(r *http.Request) string {
	if len(p.trusted) == 0 {
		p.warnOfProxy(r)
		// A plain IPv4 peer is its own key, with nothing to parse or allocate.
		if host, port, ok := strings.Cut(r.RemoteAddr, ":"); ok && strings.Count(host, ".") == 3 && !strings.Contains(port, ":") {
			return host
		}
	}
	peer, ok := parseHop(r.RemoteAddr)
	if !ok {
		return "unknown" // a Unix socket, or a request made in the process
	}
	addr, text := p.behindProxies(peer, r.RemoteAddr, r.Header["X-Forwarded-For"])
	if host, _, _ := strings.Cut(text, ":"); addr.Is4() && host != "" && host[0] != '[' && strings.Count(host, ".") == 3 {
		return host // an IPv4 address has one spelling, so this saves an allocation
	}
	return addressKey(addr)
}

func addressKey(addr netip.Addr) string {
	if addr.Is4() {
		return addr.String()
	}
	return netip.PrefixFrom(addr, ipv6ClientBits).Masked().String()
}

// behindProxies reads X-Forwarded-For from the right, where trusted proxies
// wrote, and stops at the first address that is not one of them. It also
// returns that address as it was written.
func (p *Proxies) behindProxies(client netip.Addr, text string, lines []string) (netip.Addr, string) {
	hops := 0
	for _, line := range slices.Backward(lines) {
		for line != "" {
			if hops++; hops > maxProxyHops || !p.trusts(client) {
				return client, text
			}
			comma := strings.LastIndexByte(line, ',')
			written := strings.TrimSpace(line[comma+1:])
			hop, ok := parseHop(written)
			if !ok {
				return client, text
			}
			client, text, line = hop, written, line[:max(comma, 0)]
		}
	}
	return client, text
}

func (p *Proxies) trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(p.trusted, func(proxies netip.Prefix) bool { return proxies.Contains(addr) })
}

// parseHop takes an address with or without a port.
func parseHop(text string) (netip.Addr, bool) {
	// Trying the wrong form first would allocate an error.
	if strings.Count(text, ":") == 1 || strings.Contains(text, "]:") {
		withPort, err := netip.ParseAddrPort(text)
		return withPort.Addr().Unmap().WithZone(""), err == nil
	}
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	return addr.Unmap().WithZone(""), err == nil
}

func (p *Proxies) warnOfProxy(r *http.Request) {
	if p.warned.Load() || len(r.Header["X-Forwarded-For"])+len(r.Header["Forwarded"])+len(r.Header["X-Real-Ip"]) == 0 {
		return
	}
	if !p.warned.Swap(true) {
		p.log.Warn("forwarding headers are ignored, so all clients of a proxy share its limits; list it in trusted_proxies", "peer", r.RemoteAddr)
	}
}
