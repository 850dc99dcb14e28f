package admit

import (
	"context"

	"github.com/snowshed/snowshed/gateway/internal/nesting"
)

// Guarded is what one of our guards knows about its call. It travels through
// Gateway.Acquire in the context, so that it needs no public API.
type Guarded struct {
	// Nests lets the call share the slot of another that Nests, made Within the same permit.
	Nests bool
}

// GuardedIn describes the call that is made under ctx.
func GuardedIn(ctx context.Context) Guarded { return Guarded{Nests: nesting.Allowed(ctx)} }
