package limiter

import (
	"fmt"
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

// String returns "share", "allow" or "deny".
func (o Outage) String() string {
	switch o {
	case Share:
		return "share"
	case Allow:
		return "allow"
	case Deny:
		return "deny"
	}
	return fmt.Sprintf("Outage(%d)", int(o))
}

// MarshalText implements [encoding.TextMarshaler].
func (o Outage) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. Empty text is Share.
func (o *Outage) UnmarshalText(text []byte) error {
	switch strings.ToLower(strings.TrimSpace(string(text))) {
	case "", "share":
		*o = Share
	case "allow":
		*o = Allow
	case "deny":
		*o = Deny
	default:
		return fmt.Errorf("unknown outage mode %q: use share, allow or deny", text)
	}
	return nil
}
