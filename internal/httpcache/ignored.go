package httpcache

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/internal/reqheader"
)

// The handler sees the query parameters that a policy leaves out of the key. The
// policy's author has said that they do not change the page, but a list such as
// query: [page] also leaves out what its author never thought of.

// queryCredentials returns the parameters that are named like a credential and
// are not in the key, unless IgnoreQuery names them.
func (p *Policy) queryCredentials(rawQuery string) (found string) {
	if rawQuery == "" || len(p.Query) == 0 && !slices.Contains(p.IgnoreQuery, "*") {
		return ""
	}
	for pair := range strings.SplitSeq(rawQuery, "&") {
		escaped, _, _ := strings.Cut(pair, "=")
		name, _ := url.QueryUnescape(escaped) // after an error the key has the whole query
		if !pattern.KeepsParameter(p.Query, p.IgnoreQuery, name) && reqheader.IsCredentialParameter(name) {
			found += "&" + pair
		}
	}
	return found
}

// ignoresParameter reports whether the request has a parameter that its key lacks.
func (v *lookup) ignoresParameter() bool { return len(v.key.query) != len(v.r.URL.RawQuery) }

// mayAnswerIgnored reports whether a status may be due to an ignored parameter:
// a redirect usually repeats the query, and ?version=nope may be why a page is not found.
func (v *lookup) mayAnswerIgnored(status int) bool {
	return status >= http.StatusMultipleChoices && v.ignoresParameter()
}
