// Package admintoken says which admin tokens may be used beyond loopback. The
// admin handler applies the rule to each request, and the proxy to its config.
package admintoken

import (
	"slices"
	"strings"
)

// Advice tells an operator how to get a token that is not weak.
const Advice = "use at least 16 random characters, such as the output of: openssl rand -hex 16"

const (
	minLength   = 16
	minDistinct = 5
)

// Weak reports whether token is short, has few different characters, or is one part repeated.
func Weak(token string) bool {
	if len(token) < minLength {
		return true
	}
	characters := []byte(token)
	slices.Sort(characters)
	repeated := strings.Contains(token[1:]+token[:len(token)-1], token)
	return repeated || len(slices.Compact(characters)) < minDistinct
}
