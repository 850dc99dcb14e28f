package limiter

import (
	"maps"
	"slices"
	"strings"
)

const (
	// A new client is taken to be sticky if stickyPart of the votes are, and at least minVotes.
	stickyPart = 0.25
	minVotes   = 2
	// voteMemory is about how many votes count. They fade only as new ones come, so a quiet night erases nothing.
	voteMemory = 128
	// maxVotedLimits bounds the limits that have votes of their own.
	maxVotedLimits = 1024

	// The fields of a traffic window that hold votes start so, before the limit's name.
	stickyField = "sticky:"
	spreadField = "spread:"
	// voteUnit is a whole vote in those fields, which hold integers.
	voteUnit = 1000
	// reportingField counts the instances that report their clients.
	reportingField = "reporting"
)

// votes says how many clients stayed on one instance, and how many did not.
type votes struct{ sticky, spread float64 }

func (v votes) plus(more votes) votes { return votes{v.sticky + more.sticky, v.spread + more.spread} }

func (v votes) total() float64 { return v.sticky + v.spread }

// fadedBy returns v with more added, and as much of v forgotten as voteMemory needs.
func (v votes) fadedBy(more votes) votes {
	kept := voteMemory / (voteMemory + more.total())
	return votes{v.sticky * kept, v.spread * kept}.plus(more)
}

// balancer is what the fleet has seen of how its load balancer spreads clients. It is never changed once stored.
type balancer struct {
	// Limits can differ: an address may stay on one instance while an API key is used from many machines.
	byLimit map[string]votes
	all     votes
	// reporters counts the instances that reported in each of the last windows.
	reporters [4]int64
}

// isSticky goes by all limits' votes if this one has too few.
func (b *balancer) isSticky(limit string) bool {
	v := b.byLimit[limit]
	if v.total() < minVotes {
		v = b.all
	}
	return v.sticky >= max(minVotes, stickyPart*v.total())
}

// reporting is how many instances report their clients. One may be late for a window.
func (b *balancer) reporting() float64 { return float64(slices.Max(b.reporters[:])) }

// addVotes puts an instance's votes among the counts for a traffic window.
func addVotes(counts map[string]int64, cast map[string]votes) {
	counts[reportingField] = 1
	for name, v := range cast {
		if v.total() > 0 {
			counts[stickyField+name], counts[spreadField+name] = int64(v.sticky*voteUnit), int64(v.spread*voteUnit)
		}
	}
}

// after returns b with the fleet's totals for one more window.
func (b *balancer) after(totals map[string]int64) *balancer {
	next := &balancer{byLimit: map[string]votes{}}
	if len(b.byLimit) < maxVotedLimits {
		maps.Copy(next.byLimit, b.byLimit)
	}
	next.reporters[0] = totals[reportingField]
	copy(next.reporters[1:], b.reporters[:])
	var all votes
	for field, sticky := range totals {
		if name, isVote := strings.CutPrefix(field, stickyField); isVote {
			v := votes{float64(sticky) / voteUnit, float64(totals[spreadField+name]) / voteUnit}
			next.byLimit[name], all = next.byLimit[name].fadedBy(v), all.plus(v)
		}
	}
	next.all = b.all.fadedBy(all)
	return next
}

// noteRedisReached ends the time in which an instance has never heard from Redis.
func (l *Limiter) noteRedisReached() {
	if l.balancer.Load() == nil {
		l.balancer.CompareAndSwap(nil, new(balancer))
	}
}
