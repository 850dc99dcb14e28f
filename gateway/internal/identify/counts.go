package identify

import "github.com/puzpuzpuz/xsync/v4"

// Counts says how requests with credentials fared, as gateway.IdentityStatus does. It outlives a reload.
type Counts struct{ Asked, Remembered, Stale, Refused, Failed *xsync.Counter }

// NewCounts starts at zero.
func NewCounts() Counts {
	return Counts{xsync.NewCounter(), xsync.NewCounter(), xsync.NewCounter(), xsync.NewCounter(), xsync.NewCounter()}
}
