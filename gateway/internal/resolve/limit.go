package resolve

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/snowshed/snowshed/internal/yamlconfig"
	"github.com/snowshed/snowshed/limiter"
)

// Allowance applies the limiter's own bounds, and checks that one request fits
// in the limit, unless its values have had a mistake reported.
func (c *Checker) Allowance(at Field, l limiter.Limit, cost, failuresBefore int) {
	if c.Failures > failuresBefore || l.Rate.Count+l.Quota.Count+l.Concurrency == 0 && c.Source != nil {
		return
	}
	switch err := l.Validate(); {
	case err != nil:
		c.Fail(at, "%v", err)
	case l.Burst > 0 && cost > l.Burst:
		c.Fail(at, "the cost of %d is above the burst of %d, so no request could pass; lower the cost or raise the burst", cost, l.Burst)
	case l.Quota.Count > 0 && cost > l.Quota.Count:
		c.Fail(at, "the cost of %d is above the quota of %d, so no request could pass", cost, l.Quota.Count)
	}
}

// Timezone resolves the name of a time zone.
func (c *Checker) Timezone(at Field, name string) string {
	if name = strings.TrimSpace(name); strings.EqualFold(cmp.Or(name, "UTC"), "UTC") {
		return "UTC"
	}
	// "Local" could differ from one instance to the next.
	if _, err := time.LoadLocation(name); err != nil || name == "Local" {
		c.Fail(at, "%q is not a time zone on this machine; write an IANA name with its capitals, such as Europe/Berlin", yamlconfig.Clip(name))
	}
	return name
}

// CostSource resolves where a request's real cost is read.
func (c *Checker) CostSource(at Field, text string) string {
	text = c.Selector(at, text, Template{}, "header:NAME", "trailer:NAME", "handler")
	if name, ok := strings.CutPrefix(text, "trailer:"); ok && name != "" {
		return "trailer:" + c.HeaderName(at, name)
	}
	return text
}

var statusPattern = regexp.MustCompile(`^[1-5]([0-9][0-9]|xx)$`)

// Status resolves an HTTP status, or a class of them.
func (c *Checker) Status(at Field, text string) string {
	if text = strings.ToLower(strings.TrimSpace(text)); !statusPattern.MatchString(text) {
		c.Fail(at, "%q is not a status; write one such as 401, or a class such as 4xx", yamlconfig.Clip(text))
	}
	return text
}

// Proxy is AddressRange that also takes "unix".
func (c *Checker) Proxy(at Field, text string) string {
	if strings.EqualFold(strings.TrimSpace(text), "unix") {
		return "unix"
	}
	return c.AddressRange(at, text)
}

// ClientIPHeader resolves the header in which proxies name the client.
func (c *Checker) ClientIPHeader(at Field, name string, anyTrusted bool) string {
	if strings.TrimSpace(name) == "" {
		return ""
	}
	switch name = c.HeaderName(at, name); {
	case name == "Forwarded":
		c.Fail(at, "must be a header that holds only addresses, such as X-Real-IP or CF-Connecting-IP")
	case !anyTrusted:
		c.Fail(at, "is believed only from a trusted proxy; list yours in trusted_proxies")
	}
	return name
}
