package client

import (
	"cmp"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

const (
	// Unix stands, among the trusted proxies, for every peer on a Unix socket.
	Unix = "unix"
	// One subscriber usually has a whole IPv6 /64.
	ipv6ClientBits = 64
	maxProxyHops   = 32
	// noAddress is the key of a Unix socket's peer, or of a request made in the process.
	noAddress = "unknown"
)

// Ranges are CIDR ranges.
type Ranges []netip.Prefix

// ParseRanges reads CIDR ranges.
func ParseRanges(texts []string) (Ranges, error) {
	var ranges Ranges
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, prefix)
	}
	return ranges, nil
}

func (rs Ranges) contain(addr netip.Addr) bool {
	return slices.ContainsFunc(rs, func(r netip.Prefix) bool { return r.Contains(addr) })
}

// Proxies are those whose word on a client's address is believed.
type Proxies struct {
	trusted Ranges
	unix    bool
	header  string
	log     *slog.Logger
	warned  atomic.Bool
}

// NewProxies trusts the given CIDR ranges, and Unix if it is among them, to
// name the client in header. That defaults to X-Forwarded-For.
func NewProxies(ranges []string, header string, log *slog.Logger) (*Proxies, error) {
	trusted, err := ParseRanges(slices.DeleteFunc(slices.Clone(ranges), func(text string) bool { return text == Unix }))
	return &Proxies{trusted: trusted, unix: slices.Contains(ranges, Unix), header: cmp.Or(header, "X-Forwarded-For"), log: log}, err
}

// origin is where a request comes from.
type origin struct {
	addr netip.Addr // not valid if there is none
	text string     // the address, if it was written as IPv4
	// unsure says that addr is a trusted proxy's own, because what it said of the client cannot be read.
	unsure bool
}

// Address returns the address of r's client, which is not valid if it has none.
func (p *Proxies) Address(r *http.Request) netip.Addr { return p.resolve(r).addr }

// resolve reads the header from the right, where trusted proxies wrote, and
// stops at the first address that is not one of them.
func (p *Proxies) resolve(r *http.Request) origin {
	o := parseHop(r.RemoteAddr)
	if len(p.trusted) == 0 && !p.unix {
		return o
	}
	hops, lines := 0, r.Header[p.header]
	for i := len(lines) - 1; i >= 0; i-- {
		for line := lines[i]; line != ""; {
			if !p.trusts(o.addr, r) {
				if o.addr.IsPrivate() || o.addr.IsLoopback() { // one of the owner's, it seems, and it names another client
					p.warnOnce(o.addr.String())
				}
				return o
			}
			comma := strings.LastIndexByte(line, ',')
			hop := parseHop(strings.TrimSpace(line[comma+1:]))
			hops++
			if hops > maxProxyHops || !hop.addr.IsValid() {
				o.unsure = true
				return o
			}
			o, line = hop, line[:max(comma, 0)]
		}
	}
	return o
}

// TrustsPeer reports whether r has come straight from a trusted proxy.
func (p *Proxies) TrustsPeer(r *http.Request) bool { return p.trusts(parseHop(r.RemoteAddr).addr, r) }

func (p *Proxies) trusts(addr netip.Addr, r *http.Request) bool {
	return p.trusted.contain(addr) || !addr.IsValid() && p.unix && overUnixSocket(r)
}

func overUnixSocket(r *http.Request) bool {
	_, isUnix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return isUnix || r.RemoteAddr == "@"
}

// key is what the client is counted under.
func (o origin) key() string {
	if o.text != "" {
		return o.text // an IPv4 address has one spelling, so this saves an allocation
	}
	return addressKey(o.addr)
}

func addressKey(addr netip.Addr) string { return string(appendAddressKey(make([]byte, 0, 32), addr)) }

func appendAddressKey(to []byte, addr netip.Addr) []byte {
	switch {
	case !addr.IsValid():
		return append(to, noAddress...)
	case addr.Is4():
		return addr.AppendTo(to)
	}
	return netip.PrefixFrom(addr, ipv6ClientBits).Masked().AppendTo(to)
}

// parseHop takes an address with or without a port.
func parseHop(text string) origin {
	if port := strings.LastIndexByte(text, ':'); port > 0 && (text[port-1] == ']' || strings.IndexByte(text, ':') == port) {
		if _, err := strconv.ParseUint(text[port+1:], 10, 16); err != nil {
			return origin{}
		}
		text = text[:port]
	}
	if len(text) < len("::") { // the error would allocate
		return origin{}
	}
	if text[0] == '[' && text[len(text)-1] == ']' {
		text = text[1 : len(text)-1]
	}
	addr, _ := netip.ParseAddr(text)
	if addr.Is4() {
		return origin{addr: addr, text: text}
	}
	return origin{addr: addr.Unmap().WithZone("")}
}

// AddressKey returns the key of an address that a person wrote, which may be an IPv6 /64.
func AddressKey(text string) (key string, ok bool) {
	if network, isNetwork := strings.CutSuffix(text, "/64"); isNetwork && strings.Contains(text, ":") {
		text = network
	}
	addr := parseHop(text).addr
	return addressKey(addr), addr.IsValid()
}

func (p *Proxies) warnOfProxy(r *http.Request) {
	if len(p.trusted) > 0 || p.unix || p.warned.Load() ||
		len(r.Header["X-Forwarded-For"])+len(r.Header["Forwarded"])+len(r.Header["X-Real-Ip"]) == 0 {
		return
	}
	p.warnOnce(r.RemoteAddr)
}

func (p *Proxies) warnOnce(peer string) {
	if !p.warned.Load() && !p.warned.Swap(true) {
		p.log.Warn("forwarding headers are ignored, so all clients of a proxy share its limits; list it in trusted_proxies", "peer", peer)
	}
}
