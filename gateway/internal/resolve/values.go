package resolve

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/snowshed/snowshed/internal/yamlconfig"
	"github.com/snowshed/snowshed/limiter"
)

// These bounds keep sums of durations and counts from overflowing.
const (
	maxDuration = 10 * 365 * 24 * time.Hour
	maxCount    = 1_000_000_000
	maxName     = 2100
)

// Amount returns fallback in place of zero, and refuses a negative value.
func Amount[T ~int | ~int64](c *Checker, at Field, value, fallback T) T {
	if value < 0 {
		c.Fail(at, "cannot be negative; remove it to get the default")
		return fallback
	}
	return cmp.Or(value, fallback)
}

// Count is Amount for a number of things.
func (c *Checker) Count(at Field, value, fallback int) int {
	if value > maxCount {
		c.Fail(at, "cannot be above %d", maxCount)
	}
	return Amount(c, at, value, fallback)
}

// Duration is Amount for a length of time.
func (c *Checker) Duration(at Field, value, fallback time.Duration) time.Duration {
	if value > maxDuration {
		c.Fail(at, "cannot be longer than ten years")
	}
	return Amount(c, at, value, fallback)
}

// Rate reports whether a rate is given, and checks it if so.
func (c *Checker) Rate(at Field, rate limiter.Rate) (given bool) {
	if rate == (limiter.Rate{}) {
		return c.Unread(at)
	}
	if _, err := limiter.ParseRate(rate.String()); err != nil {
		c.Fail(at, "%v", err)
	}
	return true
}

// Bucket applies the limiter's own bounds, unless its values have had a mistake reported.
func (c *Checker) Bucket(at Field, l limiter.Limit, failuresBefore int) {
	if c.Failures > failuresBefore || l.Rate == (limiter.Rate{}) {
		return
	}
	if err := l.Validate(); err != nil {
		c.Fail(at, "%v", err)
	}
}

// Name resolves the name of a route, a backend or the like.
func (c *Checker) Name(at Field, name, fallback string) string {
	name = strings.TrimSpace(name)
	if len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		c.Fail(at, "a name must be one line of text, of at most %d bytes", maxName)
	}
	return cmp.Or(name, fallback)
}

// IsPrintableASCII reports whether text can travel in a header as it is.
func IsPrintableASCII(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' })
}

var httpToken = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

// Token resolves the name of a cookie.
func (c *Checker) Token(at Field, name string) string {
	if name = strings.TrimSpace(name); !httpToken.MatchString(name) {
		c.Fail(at, "%q cannot name a header or a cookie; write the name alone, such as X-Token", yamlconfig.Clip(name))
	}
	return name
}

// HeaderName returns the name in its canonical form.
func (c *Checker) HeaderName(at Field, name string) string {
	return http.CanonicalHeaderKey(c.Token(at, name))
}

// QueryName resolves the name of a query parameter, which may end in "*".
func (c *Checker) QueryName(at Field, name string) string {
	name = strings.TrimSpace(name)
	if name == "" || strings.Contains(strings.TrimSuffix(name, "*"), "*") {
		c.Fail(at, `%q is not a query parameter's name; "*" can only end one, as in "utm_*"`, yamlconfig.Clip(name))
	}
	return name
}
