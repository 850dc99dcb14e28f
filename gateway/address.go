package gateway

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

const (
	// One subscriber usually has a whole IPv6 /64.
	ipv6ClientBits = 64
	maxProxyHops   = 32
)

// clientKey is the address under which r's client is counted.
func (p *policy) clientKey(r *http.Request) string {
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
	return addressKey(p.behindProxies(peer, r.Header["X-Forwarded-For"]))
}

func addressKey(addr netip.Addr) string {
	if addr.Is4() {
		return addr.String()
	}
	return netip.PrefixFrom(addr, ipv6ClientBits).Masked().String()
}

// behindProxies reads X-Forwarded-For from the right, where trusted proxies
// wrote, and stops at the first address that is not one of them.
func (p *policy) behindProxies(client netip.Addr, lines []string) netip.Addr {
	hops := 0
	for _, line := range slices.Backward(lines) {
		for line != "" {
			if hops++; hops > maxProxyHops || !p.trusts(client) {
				return client
			}
			comma := strings.LastIndexByte(line, ',')
			hop, ok := parseHop(strings.TrimSpace(line[comma+1:]))
			if !ok {
				return client
			}
			client, line = hop, line[:max(comma, 0)]
		}
	}
	return client
}

func (p *policy) trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(p.trusted, func(proxies netip.Prefix) bool { return proxies.Contains(addr) })
}

// parseHop takes an address with or without a port.
func parseHop(text string) (netip.Addr, bool) {
	withPort, err := netip.ParseAddrPort(text)
	addr := withPort.Addr()
	if err != nil {
		addr, err = netip.ParseAddr(strings.Trim(text, "[]"))
	}
	return addr.Unmap().WithZone(""), err == nil
}

func (p *policy) warnOfProxy(r *http.Request) {
	g := p.gateway
	if g.warnedOfProxy.Load() || len(r.Header["X-Forwarded-For"])+len(r.Header["Forwarded"])+len(r.Header["X-Real-Ip"]) == 0 {
		return
	}
	if !g.warnedOfProxy.Swap(true) {
		g.log.Warn("forwarding headers are ignored, so all clients of a proxy share its limits; list it in trusted_proxies", "peer", r.RemoteAddr)
	}
}
