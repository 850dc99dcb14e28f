package limiter

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// maxQuota is far below the largest whole number that Redis's scripts hold exactly.
const maxQuota = min(math.MaxInt/4, 1_000_000_000_000)

// Period is a unit of the calendar.
type Period int

const (
	// Day starts at midnight.
	Day Period = iota + 1
	// Week starts on Monday.
	Week
	// Month starts on the first.
	Month
)

// String returns "day", "week" or "month".
func (p Period) String() string {
	if p < Day || p > Month {
		return fmt.Sprintf("Period(%d)", int(p))
	}
	return [...]string{Day: "day", Week: "week", Month: "month"}[p]
}

// around returns the date on which the period that holds t starts, and the instant at which it ends.
func (p Period) around(t time.Time) (first string, end time.Time) {
	// Dates are counted in UTC, where no day is longer than another.
	start := time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, time.UTC)
	next := start.AddDate(0, 0, 1)
	switch p {
	case Week:
		start = start.AddDate(0, 0, -(int(start.Weekday())+6)%7)
		next = start.AddDate(0, 0, 7)
	case Month:
		start = start.AddDate(0, 0, 1-start.Day())
		next = start.AddDate(0, 1, 0)
	case Day:
	}
	return start.Format(time.DateOnly), firstInstant(next, t.Location())
}

// firstInstant is when a date begins in a zone. Daylight saving can skip its midnight, or repeat it.
func firstInstant(date time.Time, zone *time.Location) time.Time {
	t := time.Date(date.Year(), date.Month(), date.Day(), 0, 0, 0, 0, zone)
	from, until := t.ZoneBounds()
	if t.Day() != date.Day() && t.Hour() > 0 {
		return until
	}
	if before := from.Add(-time.Second); !from.IsZero() && t.Sub(from) < day && before.Day() == date.Day() {
		_, offset := before.Zone()
		return date.Add(-time.Duration(offset) * time.Second)
	}
	return t
}

// Quota is Count tokens in each period of the calendar. The zero value means that no quota is set.
type Quota struct {
	Count int
	Per   Period
}

func (q Quota) validate() error {
	switch {
	case q.Count < 1 || q.Count > maxQuota:
		return fmt.Errorf("quota needs a count from 1 to %d, got %d", maxQuota, q.Count)
	case q.Per < Day || q.Per > Month:
		return fmt.Errorf("quota needs a period of Day, Week or Month, got %s", q.Per)
	}
	return nil
}

// String returns the form that UnmarshalText reads, or "" for the zero Quota.
func (q Quota) String() string {
	if q == (Quota{}) {
		return ""
	}
	return strconv.Itoa(q.Count) + "/" + q.Per.String()
}

// MarshalText implements [encoding.TextMarshaler].
func (q Quota) MarshalText() ([]byte, error) { return []byte(q.String()), nil }

// UnmarshalText reads a quota such as "500/day", "2000/week" or "10000/month".
// Letter case and spaces around the parts do not matter. Empty text is the zero Quota.
func (q *Quota) UnmarshalText(text []byte) error {
	const hint = "write a count and day, week or month, such as 10000/month"
	if len(text) == 0 {
		*q = Quota{}
		return nil
	}
	countText, periodText, _ := strings.Cut(strings.ToLower(string(text)), "/")
	count, err := strconv.Atoi(strings.TrimSpace(countText))
	if err != nil || count < 1 || count > maxQuota {
		return fmt.Errorf("quota %q needs a whole count from 1 to %d: %s", text, maxQuota, hint)
	}
	per, known := map[string]Period{"d": Day, "day": Day, "w": Week, "week": Week, "mo": Month, "month": Month}[strings.TrimSpace(periodText)]
	if !known {
		return fmt.Errorf("quota %q needs a period of the calendar: %s", text, hint)
	}
	*q = Quota{count, per}
	return nil
}
