// Package wait holds the steps of a background loop: sleeping, being woken, and waking another.
package wait

import (
	"context"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool { return For(ctx, time.After(d)) }

// For reports whether c had a value before ctx ended.
func For[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// Wake wakes the goroutine that waits on c, without waiting for it. c needs a buffer of one.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
