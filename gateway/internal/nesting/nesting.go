// Package nesting lets the guards of databases mark their calls for Gateway.Acquire.
// Such a call may be made while another of its request is still open, as a query is
// inside a loop over rows. Every version of the module pgxguard imports it, so its
// names must not change.
package nesting

import "context"

type key struct{}

// Allow marks the calls that are made under the context it returns.
func Allow(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Allowed reports whether ctx comes from Allow.
func Allowed(ctx context.Context) bool { return ctx.Value(key{}) != nil }
