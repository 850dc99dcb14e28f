package client

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Operators see and block a client by its name: "ip:" and the key of its
// address, "identity:" and its ID, or "key:" and the digest of any other value.
// The part before the colon is the name's kind.
const (
	KindAddress  = "ip"
	KindIdentity = "identity"
	KindKey      = "key"

	// MaxName is the length of the longest name.
	MaxName     = 64
	digestBytes = 6
)

// Show returns a key that s selected as an operator may see it. A value that
// can be a credential is shown as a short digest.
func (s Selector) Show(key string) string {
	value, isValue := strings.CutPrefix(key, "=")
	switch {
	case !IsValueKey(key):
		return key // an address
	case isValue && (s.Kind == "identity" || s.Kind == "param"):
		return value
	}
	return string(AppendDigest(nil, key))
}

// ClientName returns the name of the client whose key s selected.
func (s Selector) ClientName(key string) string {
	switch {
	case !IsValueKey(key):
		return KindAddress + ":" + key
	case s.Kind == "identity" && ShownID(key) != "":
		return KindIdentity + ":" + ShownID(key)
	}
	return string(AppendKeyName(nil, key))
}

// IsValueKey tells a key that was made from a value from that of an address.
func IsValueKey(key string) bool { return key != "" && (key[0] == '=' || key[0] == '#') }

// AppendDigest appends "#" and the start of a key's SHA-256.
func AppendDigest(to []byte, key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return hex.AppendEncode(append(to, '#'), sum[:digestBytes])
}

// AppendKeyName appends the name of a key that was made from a value.
func AppendKeyName(to []byte, key string) []byte {
	return AppendDigest(append(to, KindKey+":"...), key)
}

// ShownID returns the ID in an identity's key, or "" if its name must be a digest.
func ShownID(key string) string {
	id, isValue := strings.CutPrefix(key, "=")
	unprintable := func(c rune) bool { return c == utf8.RuneError || !unicode.IsPrint(c) }
	if !isValue || len(KindIdentity+":")+len(id) > MaxName || strings.ContainsFunc(id, unprintable) {
		return ""
	}
	return id
}

// AppendAddressName appends the name of the client's address.
func (r *Request) AppendAddressName(to []byte) []byte {
	if to = append(to, KindAddress+":"...); r.address != "" {
		return append(to, r.address...)
	}
	return appendAddressKey(to, r.from().addr)
}

// AppendCallerName appends the name of the request's identity, or else that of its address.
func (r *Request) AppendCallerName(to []byte) []byte {
	key := IdentityKey(r.HTTP.Context())
	if key == "" {
		return r.AppendAddressName(to)
	}
	if id := ShownID(key); id != "" {
		return append(append(to, KindIdentity+":"...), id...)
	}
	return AppendKeyName(to, key)
}

// ParseName reads a client as an operator writes it: its name, an address or a
// digest alone, or "key:" and the value itself. It returns the name's two parts.
func ParseName(text string) (kind, rest string, err error) {
	text = strings.TrimSpace(text)
	if key, ok := AddressKey(text); ok {
		return KindAddress, key, nil
	}
	if isDigest(text) {
		return KindKey, strings.ToLower(text), nil
	}
	kind, rest, _ = strings.Cut(text, ":")
	switch kind = strings.ToLower(strings.TrimSpace(kind)); {
	case rest == "":
	case kind == KindAddress:
		if key, ok := AddressKey(strings.TrimSpace(rest)); ok {
			return kind, key, nil
		}
	case kind == KindIdentity && ShownID(ValueKey(rest)) != "":
		return kind, rest, nil
	case kind == KindKey && isDigest(rest):
		return kind, strings.ToLower(rest), nil
	case kind == KindKey, kind == KindIdentity:
		if scheme, _, _ := strings.Cut(rest, " "); kind == KindKey && knownScheme(scheme) != "" {
			rest = oneSpelling(rest)
		}
		return KindKey, string(AppendDigest(nil, ValueKey(rest))), nil
	}
	// The text is not quoted, since it may be a credential.
	return "", "", fmt.Errorf("name the client as %s:ADDRESS, %s:ID or %s:VALUE, or as the status shows it", KindAddress, KindIdentity, KindKey)
}

func isDigest(text string) bool {
	digits, marked := strings.CutPrefix(text, "#")
	raw, err := hex.DecodeString(digits)
	return marked && err == nil && len(raw) == digestBytes
}
