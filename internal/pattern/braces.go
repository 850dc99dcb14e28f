package pattern

import (
	"regexp"
	"strings"
)

var (
	// A parameter of ServeMux or chi: {id}, {id:[0-9]{2}}, and {a}-{b}, of which the first names the segment.
	braced = regexp.MustCompile(`\{(\w+)(:([^{}]|\{[^{}]*\})*)?\}[^/]*`)
	// The rest of a path, in ServeMux and in Gin.
	rest = regexp.MustCompile(`(\{\w+\.\.\.\}|\*\w*)$`)
)

// FromRouter turns a pattern of ServeMux, chi or Gin, such as "GET example.com/products/{id}",
// into a method, which may be empty, and a path template in Echo's syntax.
func FromRouter(text string) (method, template string) {
	slash := strings.Index(text, "/")
	if slash < 0 {
		return "", "/*"
	}
	if before, _, found := strings.Cut(text[:slash], " "); found {
		method = before
	}
	template = rest.ReplaceAllString(strings.TrimSuffix(text[slash:], "{$}"), Wildcard)
	return method, braced.ReplaceAllString(template, ":$1")
}
