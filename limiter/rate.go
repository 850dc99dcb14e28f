package limiter

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour

	// These bounds keep every bucket's arithmetic inside a time.Duration.
	maxCount = 1_000_000_000
	maxPer   = 366 * day

	rateHint = "write a count and a period, such as 100/s, 5/min, 1000/h or 20/10s"
)

// Rate is Count requests every Per. The zero value means that no rate is set.
type Rate struct {
	Count int
	Per   time.Duration
}

// ParseRate reads a rate such as "100/s", "5/min", "1000/h", "10000/d" or
// "20/10s". Letter case and spaces around the parts do not matter.
func ParseRate(text string) (Rate, error) {
	countText, periodText, found := strings.Cut(strings.ToLower(text), "/")
	if !found {
		return Rate{}, fmt.Errorf("rate %q has no period: %s", text, rateHint)
	}
	count, err := strconv.Atoi(strings.TrimSpace(countText))
	if err != nil || count < 1 || count > maxCount {
		return Rate{}, fmt.Errorf("rate %q needs a whole count from 1 to %d: %s", text, maxCount, rateHint)
	}
	per, known := parsePeriod(strings.TrimSpace(periodText))
	if quota := new(Quota); !known && quota.UnmarshalText([]byte(text)) == nil {
		return Rate{}, fmt.Errorf("rate %q needs a period in ms, s, min, h or d: %s; to follow the calendar, write quota: %s", text, rateHint, quota)
	}
	if !known {
		return Rate{}, fmt.Errorf("rate %q needs a period in ms, s, min, h or d, above zero and at most 366d: %s", text, rateHint)
	}
	rate := Rate{Count: count, Per: per}
	return rate, rate.validate()
}

func parsePeriod(text string) (time.Duration, bool) {
	name := strings.TrimLeft(text, "0123456789")
	unit := unitNamed(strings.TrimSpace(name))
	if unit == 0 {
		per, err := time.ParseDuration(text)
		return per, err == nil && per > 0 && per <= maxPer
	}
	if name == text {
		return unit, true
	}
	n, err := strconv.ParseInt(strings.TrimSuffix(text, name), 10, 64)
	return time.Duration(n) * unit, err == nil && n > 0 && n <= int64(maxPer/unit)
}

func unitNamed(name string) time.Duration {
	switch name {
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	}
	return 0
}

func (r Rate) validate() error {
	switch {
	case r.Count < 1 || r.Count > maxCount:
		return fmt.Errorf("rate needs a count from 1 to %d, got %d", maxCount, r.Count)
	case r.Per <= 0 || r.Per > maxPer:
		return fmt.Errorf("rate needs a period above zero and at most 366 days, got %s", r.Per)
	case r.Per < time.Duration(r.Count):
		return fmt.Errorf("rate %s is more than one request a nanosecond", r)
	}
	return nil
}

// String returns the form that ParseRate reads, or "" for the zero Rate.
func (r Rate) String() string {
	if r == (Rate{}) {
		return ""
	}
	return strconv.Itoa(r.Count) + "/" + formatPeriod(r.Per)
}

func formatPeriod(per time.Duration) string {
	units := []struct {
		name string
		size time.Duration
	}{{"d", day}, {"h", time.Hour}, {"min", time.Minute}, {"s", time.Second}}
	for _, unit := range units {
		if per == unit.size {
			return unit.name
		}
		if per%unit.size == 0 {
			return strconv.FormatInt(int64(per/unit.size), 10) + unit.name
		}
	}
	return per.String()
}

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. Empty text is the zero Rate.
func (r *Rate) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*r = Rate{}
		return nil
	}
	rate, err := ParseRate(string(text))
	if err != nil {
		return err
	}
	*r = rate
	return nil
}
