// Package rfc9111 reads HTTP headers as a shared cache must.
package rfc9111

import (
	"iter"
	"net/http"
	"strings"
	"time"
)

// maxSeconds is what larger numbers of seconds count as (RFC 9111, 1.2.2).
const maxSeconds = 1 << 31

// Seconds is a directive's argument. One that cannot be read counts as 0.
type Seconds struct {
	Set bool
	time.Duration
}

// Directives is a Cache-Control header. The forms of private and no-cache
// that name fields count as the plain ones.
type Directives struct {
	NoStore, NoCache, Private      bool
	MustRevalidate, MustUnderstand bool
	OnlyIfCached                   bool
	// Targeted says that they come from CDN-Cache-Control.
	Targeted bool

	MaxAge, SharedMaxAge               Seconds
	StaleWhileRevalidate, StaleIfError Seconds
	MinFresh, MaxStale                 Seconds
}

// ParseDirectives reads every Cache-Control line of h. Of two values for one
// directive, the first counts.
func ParseDirectives(h http.Header) (d Directives) {
	for member := range Members(h["Cache-Control"]) {
		name, argument, hasArgument := strings.Cut(member, "=")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "no-store":
			d.NoStore = true
		case "no-cache":
			d.NoCache = true
		case "private":
			d.Private = true
		case "must-revalidate", "proxy-revalidate":
			d.MustRevalidate = true
		case "must-understand":
			d.MustUnderstand = true
		case "only-if-cached":
			d.OnlyIfCached = true
		case "max-age":
			d.MaxAge.read(name, argument)
		case "s-maxage":
			d.SharedMaxAge.read(name, argument)
		case "stale-while-revalidate":
			d.StaleWhileRevalidate.read(name, argument)
		case "stale-if-error":
			d.StaleIfError.read(name, argument)
		case "min-fresh":
			d.MinFresh.read(name, argument)
		case "max-stale":
			if !hasArgument {
				argument = "2147483648"
			}
			d.MaxStale.read(name, argument)
		}
	}
	return d
}

func (s *Seconds) read(name, argument string) {
	if s.Set {
		return
	}
	s.Set = true
	if len(argument) > 1 && argument[0] == '"' && argument[len(argument)-1] == '"' {
		argument = argument[1 : len(argument)-1]
	}
	if name == strings.TrimSpace(name) { // no space may stand beside the "="
		s.Duration, _ = parseSeconds(argument)
	}
}

func parseSeconds(text string) (time.Duration, bool) {
	var n int64
	for _, c := range []byte(text) {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = min(n*10+int64(c-'0'), maxSeconds)
	}
	return time.Duration(n) * time.Second, text != ""
}

// Members yields the trimmed, non-empty members of a comma-separated header.
// A comma inside quotes does not separate.
func Members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for line != "" {
				end := memberEnd(line)
				if member := strings.Trim(line[:end], " \t"); member != "" && !yield(member) {
					return
				}
				line = line[min(end+1, len(line)):]
			}
		}
	}
}

func memberEnd(line string) int {
	opened := -1
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && opened >= 0:
			i++
		case c == '"' && opened < 0:
			opened = i
		case c == '"':
			opened = -1
		case c == ',' && opened < 0:
			return i
		}
	}
	// A quote that never closes must not hide a later no-store.
	if comma := strings.IndexByte(line[max(opened, 0):], ','); opened >= 0 && comma >= 0 {
		return opened + comma
	}
	return len(line)
}
