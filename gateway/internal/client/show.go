package client

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Show returns a key that s selected as an operator may see it. A value that
// can be a credential is shown as a short digest.
func (s Selector) Show(key string) string {
	value, isValue := strings.CutPrefix(key, "=")
	switch {
	case !isValue && !strings.HasPrefix(key, "#"):
		return key // an address
	case isValue && (s.Kind == "identity" || s.Kind == "param"):
		return value
	}
	sum := sha256.Sum256([]byte(key))
	return "#" + hex.EncodeToString(sum[:6])
}
