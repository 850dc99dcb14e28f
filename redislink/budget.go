package redislink

import "golang.org/x/time/rate"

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

func (b *budget) spend() bool { return b == nil || b.tokens.Allow() }
