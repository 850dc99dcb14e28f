package queue

import (
	"fmt"
	"strings"
)

// Priority orders the line. The zero value is Normal.
type Priority int8

// The priorities, from the first to be shed to the first to be served.
const (
	Low Priority = iota - 1
	Normal
	High
	// Critical waiters are never shed to shorten the line: they leave only at Config.Wait.
	Critical
)

var priorityNames = [...]string{"low", "normal", "high", "critical"}

// String returns low, normal, high or critical.
func (p Priority) String() string {
	if p < Low || p > Critical {
		return fmt.Sprintf("Priority(%d)", int8(p))
	}
	return priorityNames[p-Low]
}

// MarshalText returns the priority's name.
func (p Priority) MarshalText() ([]byte, error) {
	if p < Low || p > Critical {
		return nil, fmt.Errorf("%d is not a priority", int8(p))
	}
	return []byte(p.String()), nil
}

// UnmarshalText reads a priority's name, in any case.
func (p *Priority) UnmarshalText(text []byte) error {
	for candidate := Low; candidate <= Critical; candidate++ {
		if strings.EqualFold(strings.TrimSpace(string(text)), candidate.String()) {
			*p = candidate
			return nil
		}
	}
	return fmt.Errorf("%q is not a priority: use low, normal, high or critical", text)
}
