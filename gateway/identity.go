package gateway

import (
	"context"

	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/queue"
)

// Identity is who the application's own authentication says that a client is.
type Identity struct {
	// ID is the value of the "identity" key in limits and caches. A request
	// that has one counts as having credentials.
	ID string
	// Plan picks a rate from a limit's Plans.
	Plan string
	// Priority changes that of the client's requests at a backend: High and
	// Critical raise it to their own, and Low lowers it by one step. Default: the route's.
	Priority queue.Priority
}

// WithIdentity returns a context for the rest of an authenticated request.
func WithIdentity(ctx context.Context, who Identity) context.Context {
	return client.WithIdentity(ctx, client.Identity(who))
}
