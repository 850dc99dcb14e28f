package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// maxRefill bounds the time that an empty bucket takes to fill, and any wait,
// well inside a time.Duration.
const maxRefill = 100 * 365 * day

// Limit describes what each key may use. It has one of Rate, Quota and Concurrency.
type Limit struct {
	// Name tells limits apart. Those with equal Name, Rate, Burst and Global share
	// their buckets. Quotas of one Name and period share what was used, whatever
	// their counts, and so do limits on concurrency of one Name.
	Name string
	// Rate is how fast tokens come.
	Rate Rate
	// Burst is how many tokens a bucket holds. Default: the rate's count.
	Burst int
	// Wait is how long [Rule.Wait] and [Rule.Reserve] may wait for a Rate's
	// tokens. Default: not at all.
	Wait time.Duration
	// OnOutage is what happens while Redis cannot be reached. Default Share.
	OnOutage Outage
	// Global makes one bucket for all keys, whose outage shares follow each
	// instance's traffic. Default: a bucket for each key, shared evenly.
	Global bool

	// Quota is how many tokens there are in each day, week or month of the calendar.
	Quota Quota
	// Location is the time zone of the Quota's calendar. Default UTC.
	Location *time.Location
	// Concurrency is how many requests may be in flight in the whole fleet.
	Concurrency int
	// Ban is how long a key is refused outright once it has run out of a Rate's
	// tokens and asks for more. Default: no ban.
	Ban time.Duration
	// BanLabel names a banned key for [Limiter.Bans]. The name is stored in Redis, so
	// it must not reveal a credential. It is cut to 256 bytes. Default: no name.
	BanLabel func(key string) string
	// Series keeps what a key has spent when its Rate changes. It names a plan. A
	// limit replaces the one of the same Name and Series, also across restarts, and
	// unless it is Global a key can move between the Series of one Name. Default:
	// none, and another Rate or Burst starts with full buckets.
	Series string
}

// Validate returns the error for which Rule would refuse l.
func (l Limit) Validate() error {
	switch {
	case l.OnOutage < Share || l.OnOutage > Deny:
		return fmt.Errorf("invalid OnOutage: must be Share, Allow or Deny, got %s", l.OnOutage)
	case l.Quota == Quota{} && l.Concurrency == 0:
		return l.validateRate()
	case l.Rate != Rate{} || l.Quota != Quota{} && l.Concurrency != 0:
		return errors.New("invalid Limit: set only one of Rate, Quota and Concurrency")
	case l.Burst != 0 || l.Wait != 0 || l.Ban != 0:
		return errors.New("invalid Limit: Burst, Wait and Ban need a Rate")
	case l.Concurrency < 0 || l.Concurrency > maxCount:
		return fmt.Errorf("invalid Concurrency: must be from 1 to %d, got %d", maxCount, l.Concurrency)
	case l.Concurrency == 0:
		if err := l.Quota.validate(); err != nil {
			return fmt.Errorf("invalid Quota: %w", err)
		}
	}
	return nil
}

func (l Limit) validateRate() error {
	l.Burst = cmp.Or(l.Burst, l.Rate.Count)
	if err := l.Rate.validate(); err != nil {
		return fmt.Errorf("invalid Rate: %w", err)
	}
	switch {
	case l.Burst < 1 || l.Burst > maxCount:
		return fmt.Errorf("invalid Burst: must be from 1 to %d, got %d", maxCount, l.Burst)
	case float64(l.Burst)/float64(l.Rate.Count)*float64(l.Rate.Per) > float64(maxRefill):
		return fmt.Errorf("invalid Burst: %d tokens take over 100 years to refill at %s", l.Burst, l.Rate)
	case l.Wait < 0 || l.Wait > maxPer:
		return fmt.Errorf("invalid Wait: must be from 0 to 366 days, got %s", l.Wait)
	case l.Ban < 0 || l.Ban > maxPer:
		return fmt.Errorf("invalid Ban: must be from 0 to 366 days, got %s", l.Ban)
	case l.Ban > 0 && l.Global:
		return errors.New("invalid Ban: on a Global limit it would refuse everybody")
	}
	return nil
}

// capacity is the most that a key can take at once.
func (l Limit) capacity() int { return l.Burst + l.Quota.Count + l.Concurrency }
