package gateway

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/snowshed/snowshed/internal/yamlconfig"
	"github.com/snowshed/snowshed/limiter"
)

// These bounds keep sums of durations and counts from overflowing.
const (
	maxConfigDuration = 10 * 365 * 24 * time.Hour
	maxConfigCount    = 1_000_000_000
	maxConfigName     = 2100
)

// fail reports a mistake. Values go in as %q, and those that can hold a password not at all.
func (r *resolver) fail(at field, format string, args ...any) {
	r.failures++
	message := fmt.Sprintf(format, args...)
	if r.source != nil {
		r.source.Report(string(at), message)
		return
	}
	r.problems.Add(yamlconfig.Problem{Field: string(at), Message: message})
}

// unread reports whether the file gave the field a value that could not be
// read. Its absence is then no further mistake.
func (r *resolver) unread(at field) bool { return r.source != nil && r.source.Failed(string(at)) }

func (r *resolver) unknown(at field, what, word string, choices []string) {
	r.fail(at, "unknown %s %q; %s", what, yamlconfig.Clip(word), yamlconfig.Hint(word, choices))
}

// reference looks up the name of a backend or a filter.
func reference[T any](r *resolver, at field, what, name string, defined map[string]T) (T, bool) {
	item, ok := defined[name]
	switch {
	case ok || r.unread(field(what+"s")):
	case len(defined) == 0 || r.failures >= yamlconfig.MaxProblems:
		r.fail(at, "unknown %s %q; define it under %ss", what, yamlconfig.Clip(name), what)
	default:
		r.unknown(at, what, name, sortedNames(defined))
	}
	return item, ok
}

func amount[T ~int | ~int64](r *resolver, at field, value, fallback T) T {
	if value < 0 {
		r.fail(at, "cannot be negative; remove it to get the default")
		return fallback
	}
	return cmp.Or(value, fallback)
}

func (r *resolver) count(at field, value, fallback int) int {
	if value > maxConfigCount {
		r.fail(at, "cannot be above %d", maxConfigCount)
	}
	return amount(r, at, value, fallback)
}

func (r *resolver) duration(at field, value, fallback time.Duration) time.Duration {
	if value > maxConfigDuration {
		r.fail(at, "cannot be longer than ten years")
	}
	return amount(r, at, value, fallback)
}

// rate reports whether a rate is given, and checks it if so.
func (r *resolver) rate(at field, rate limiter.Rate) (given bool) {
	if rate == (limiter.Rate{}) {
		return r.unread(at)
	}
	if _, err := limiter.ParseRate(rate.String()); err != nil {
		r.fail(at, "%v", err)
	}
	return true
}

func (r *resolver) name(at field, name, fallback string) string {
	name = strings.TrimSpace(name)
	if len(name) > maxConfigName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		r.fail(at, "a name must be one line of text, of at most %d bytes", maxConfigName)
	}
	return cmp.Or(name, fallback)
}

func isPrintableASCII(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' })
}

var httpToken = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

func (r *resolver) token(at field, name string) string {
	if name = strings.TrimSpace(name); !httpToken.MatchString(name) {
		r.fail(at, "%q cannot name a header or a cookie; write the name alone, such as X-Token", yamlconfig.Clip(name))
	}
	return name
}

func (r *resolver) headerName(at field, name string) string {
	return http.CanonicalHeaderKey(r.token(at, name))
}

func (r *resolver) address(at field, text string) string {
	text = strings.TrimSpace(text)
	host, port, err := net.SplitHostPort(text)
	if err != nil || !validPort(port) || strings.ContainsAny(host, " /@,") {
		r.fail(at, "must be a host and a port, such as 127.0.0.1:8080, with a port up to 65535")
	}
	return text
}

func validPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

// httpURL returns nil for a URL that it has refused.
func (r *resolver) httpURL(at field, text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || !validPort(cmp.Or(u.Port(), "80")) {
		r.fail(at, "must be a URL with http:// or https:// and a host, such as http://127.0.0.1:9000")
		return nil
	}
	return u
}

// selector resolves a value that says where in a message to look, such as ip or
// header:X-Token. It must take one of the forms, which are "kind" or "kind:NAME".
func (r *resolver) selector(at field, text string, t parsedMatch, forms ...string) string {
	kind, name, _ := strings.Cut(text, ":")
	kind, name = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)
	switch named := slices.Contains(forms, kind+":NAME"); {
	case slices.Contains(forms, kind) && name == "":
		return kind
	case !named:
		r.fail(at, "%q is not known; use one of %s", yamlconfig.Clip(text), strings.Join(forms, ", "))
	case name == "":
		r.fail(at, "needs a name, as in %s:NAME", kind)
	case kind == "header":
		name = r.headerName(at, name)
	case kind == "cookie":
		name = r.token(at, name)
	case kind == "param":
		r.param(at, name, t)
	}
	return kind + ":" + name
}
