package breaker

import (
	"cmp"
	"fmt"
	"math"
	"time"
)

// Config says when a backend is given a rest.
type Config struct {
	// FailureRatio is the share of failed calls that opens the breaker. Default 0.5.
	FailureRatio float64
	// MinRequests is how many calls Window must hold first. Default 20.
	MinRequests int
	// Window is how long a call is counted after it has ended. MinRequests
	// failures in a row open the breaker even if they were too slow to fit. Default 10s.
	Window time.Duration
	// OpenFor is how long the breaker stays open before it probes, and how long
	// it waits for a probe before it admits another. Default 5s.
	OpenFor time.Duration
	// Slow makes a success that takes longer a failure. Default: off.
	Slow time.Duration
	// Probes is how many trial calls must succeed to close the breaker. Default 1.
	Probes int
	// OnChange hears of each change of state, in order and one at a time, on the
	// goroutine of some caller. It may call the Breaker. Default: none.
	OnChange func(from, to State)
	// OnRest hears when a route starts or stops being refused alone. It is called
	// as OnChange is, and never at the same time. Default: none.
	OnRest func(route string, resting bool)
}

// WithDefaults returns c with the default in each field that is zero.
func (c Config) WithDefaults() Config {
	c.FailureRatio = cmp.Or(c.FailureRatio, 0.5)
	c.MinRequests = cmp.Or(c.MinRequests, 20)
	c.Window = cmp.Or(c.Window, 10*time.Second)
	c.OpenFor = cmp.Or(c.OpenFor, 5*time.Second)
	c.Probes = cmp.Or(c.Probes, 1)
	return c
}

func (c Config) check() error {
	switch {
	case math.IsNaN(c.FailureRatio) || c.FailureRatio < 0 || c.FailureRatio > 1:
		return fmt.Errorf("breaker: FailureRatio is %v, and must be between 0 and 1", c.FailureRatio)
	case c.MinRequests < 0:
		return fmt.Errorf("breaker: MinRequests is %d, and cannot be negative", c.MinRequests)
	case c.Window < 0:
		return fmt.Errorf("breaker: Window is %v, and cannot be negative", c.Window)
	case c.OpenFor < 0:
		return fmt.Errorf("breaker: OpenFor is %v, and cannot be negative", c.OpenFor)
	case c.Slow < 0:
		return fmt.Errorf("breaker: Slow is %v, and cannot be negative", c.Slow)
	case c.Probes < 0 || c.Probes > math.MaxInt32:
		return fmt.Errorf("breaker: Probes is %d, and must be between 1 and %d", c.Probes, math.MaxInt32)
	}
	return nil
}
