package main

import (
	"context"
	"time"

	"github.com/snowshed/snowshed/internal/wait"
)

// An audit compares the reviews that a shop accepted with those in its database.
type audit struct{ sent, accepted, deferred, missing, doubled int }

func (c *contender) auditReviews(ctx context.Context) (a audit, err error) {
	texts, err := c.site.db.ReviewTexts(ctx)
	stored := map[string]int{}
	for _, text := range texts {
		stored[text]++
	}
	for i := range c.tallies {
		f := c.tallies[i].figures()
		a.sent, a.accepted, a.deferred = a.sent+f.reviews, a.accepted+len(f.accepted), a.deferred+f.deferred
		for _, text := range f.accepted {
			if stored[text] == 0 {
				a.missing++
			} else if stored[text] > 1 {
				a.doubled++
			}
		}
	}
	return a, err
}

// awaitReplays returns when no review waits, or after half a minute.
func (s *shop) awaitReplays(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for waiting := true; waiting && ctx.Err() == nil; waiting = s.gw.Journal("review").Backlog().Waiting > 0 {
		wait.Sleep(ctx, time.Second) // the backlog is polled, so it can be half a second old
	}
}
