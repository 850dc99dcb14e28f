package redisio

import (
	"time"

	"golang.org/x/time/rate"
)

// budget is this instance's even part of the fleet's calls. Nil is unlimited.
type budget struct {
	fleetRate float64
	tokens    *rate.Limiter
}

func newBudget(fleetRate float64, instances int) *budget {
	if fleetRate == 0 {
		return nil
	}
	return &budget{fleetRate: fleetRate, tokens: rate.NewLimiter(share(fleetRate, instances))}
}

// share allows a tenth of a second's calls at once, and at least one cache lookup's.
func share(fleetRate float64, instances int) (rate.Limit, int) {
	own := fleetRate / float64(instances)
	return rate.Limit(own), int(min(max(own/10, 8), 1e9))
}

func (b *budget) divide(instances int) {
	if b == nil {
		return
	}
	limit, burst := share(b.fleetRate, instances)
	b.tokens.SetLimit(limit)
	b.tokens.SetBurst(burst)
}

// spend returns how many of one caller's commands may be sent. That is all or
// none, as far as the burst allows, since half of a lookup is of no use.
func (b *budget) spend(commands int) int {
	if commands = min(commands, b.tokens.Burst()); !b.tokens.AllowN(time.Now(), commands) {
		return 0
	}
	return commands
}
