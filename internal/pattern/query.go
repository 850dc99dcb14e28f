package pattern

import (
	"slices"
	"strings"
)

// KeepsParameter reports whether a query parameter is among only or, if that is
// empty, not among ignored. A final "*" in either list matches any ending.
func KeepsParameter(only, ignored []string, name string) bool {
	if len(only) > 0 {
		return matchesAny(only, name)
	}
	return !matchesAny(ignored, name)
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return name == pattern || open && strings.HasPrefix(name, prefix)
	})
}
