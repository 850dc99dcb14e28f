package limiter

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Outage says what a limit does while Redis cannot be reached.
type Outage int

const (
	// Share makes each instance enforce its part of the limit.
	Share Outage = iota
	// Allow admits every request.
	Allow
	// Deny refuses every request.
	Deny
)

var outageNames = []string{Share: "share", Allow: "allow", Deny: "deny"}

// String returns "share", "allow" or "deny".
func (o Outage) String() string {
	if o < Share || o > Deny {
		return fmt.Sprintf("Outage(%d)", int(o))
	}
	return outageNames[o]
}

// MarshalText implements [encoding.TextMarshaler].
func (o Outage) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. Empty text is Share.
func (o *Outage) UnmarshalText(text []byte) error {
	i := slices.Index(outageNames, cmp.Or(strings.ToLower(strings.TrimSpace(string(text))), "share"))
	if i < 0 {
		return fmt.Errorf("unknown outage mode %q: use share, allow or deny", text)
	}
	*o = Outage(i)
	return nil
}
