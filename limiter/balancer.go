package limiter

import "slices"

const (
	// A new client is taken to be sticky if stickyPart of the votes are, and at least minVotes.
	stickyPart = 0.25
	minVotes   = 2
	// voteMemory is about how many votes count. They fade only as new ones come, so a quiet night erases nothing.
	voteMemory = 128
)

// votes says how many clients stayed on one instance, and how many did not.
type votes struct{ sticky, spread float64 }

func (v votes) total() float64 { return v.sticky + v.spread }

// plus returns v with more added, and as much of v forgotten as voteMemory needs.
func (v votes) plus(more votes) votes {
	kept := voteMemory / (voteMemory + more.total())
	return votes{v.sticky*kept + more.sticky, v.spread*kept + more.spread}
}

// balancer is what the fleet has seen of how its load balancer spreads clients. It is never changed once stored.
type balancer struct {
	all votes
	// reporters counts the instances that reported in each of the last windows.
	reporters [4]int64
}

// isSticky goes by a limit's own votes if it has enough, since an address may
// stay on one instance while an API key is used from many machines.
func (b *balancer) isSticky(f *family) bool {
	v := f.outlook.Load().votes
	if v.total() < minVotes {
		v = b.all
	}
	return v.sticky >= max(minVotes, stickyPart*v.total())
}

// reporting is how many instances report their clients. One may be late for a window.
func (b *balancer) reporting() float64 { return float64(slices.Max(b.reporters[:])) }

// noteRedisReached ends the time in which an instance has never heard from Redis.
func (l *Limiter) noteRedisReached() {
	if l.balancer.Load() == nil {
		l.balancer.CompareAndSwap(nil, new(balancer))
	}
}
