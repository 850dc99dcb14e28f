package client

import "context"

// SameIdentity reports whether the identities in a and b come from one call of WithIdentity.
func SameIdentity(a, b context.Context) bool { return identify(a) == identify(b) }
