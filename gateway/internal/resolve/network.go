package resolve

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/snowshed/snowshed/internal/yamlconfig"
)

// Address resolves a host and a port.
func (c *Checker) Address(at Field, text string) string {
	text = strings.TrimSpace(text)
	host, port, err := net.SplitHostPort(text)
	if err != nil || !validPort(port) || strings.ContainsAny(host, " /@,") {
		c.Fail(at, "must be a host and a port, such as 127.0.0.1:8080, with a port up to 65535")
	}
	return text
}

// Listen is Address with a default.
func (c *Checker) Listen(at Field, address, fallback string) string {
	return c.Address(at, cmp.Or(strings.TrimSpace(address), fallback))
}

func validPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

// AddressRange returns a CIDR range, also for a single address.
func (c *Checker) AddressRange(at Field, text string) string {
	text = strings.TrimSpace(text)
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		c.Fail(at, "%q is not an address or a range; write one such as 10.0.0.7 or 10.0.0.0/8", yamlconfig.Clip(text))
		return text
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked().String()
}

// HTTPURL returns nil for a URL that it has refused.
func (c *Checker) HTTPURL(at Field, text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || !validPort(cmp.Or(u.Port(), "80")) {
		c.Fail(at, "must be a URL with http:// or https:// and a host, such as http://127.0.0.1:9000")
		return nil
	}
	return u
}

// BackendURL resolves a scheme, a host and a port.
func (c *Checker) BackendURL(at Field, text string) string {
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	u := c.HTTPURL(at, text)
	if u == nil {
		return text
	}
	if u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "" {
		c.Fail(at, "must be scheme, host and port only, since each request's own path and query are forwarded")
	}
	u.Path = ""
	return u.String()
}

// NamesOneRedis returns no error of the parser's, since one can quote the password.
func NamesOneRedis(url string) bool {
	options, err := redis.ParseURL(url)
	if err != nil {
		return false
	}
	host, port, err := net.SplitHostPort(options.Addr)
	return options.Network == "unix" || err == nil && validPort(port) && !strings.Contains(host, ",") && options.DB >= 0
}

// Origin returns "*", or a page's origin as a browser writes it.
func (c *Checker) Origin(at Field, text string) string {
	if text = strings.ToLower(strings.TrimSpace(text)); text == "*" {
		return text
	}
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme == "" || u.Host == "" || u.String() != u.Scheme+"://"+u.Host || strings.Contains(text, "*") {
		c.Fail(at, `%q is not an origin; write a scheme and a whole host, such as https://app.example.com, or "*"`, yamlconfig.Clip(text))
		return text
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return strings.TrimSuffix(u.String(), usualPort)
}
