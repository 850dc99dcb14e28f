package chain

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/pattern"
	"github.com/snowshed/snowshed/queue"
)

// Mode has the values of gateway.Mode. Shadow and Off change nothing that a client or outer middleware sees.
type Mode string

// Enforce acts on a step's refusal, Shadow notes it, and Off does not ask.
const (
	Enforce Mode = "enforce"
	Shadow  Mode = "shadow"
	Off     Mode = "off"
)

// Buckets is the set of token buckets that the mode spends from.
func (m Mode) Buckets() charge.Set {
	if m == Enforce {
		return charge.Real
	}
	return charge.Trial
}

// Source is where a route comes from. Routes from different sources may have the same name.
type Source uint8

// The sources of a route.
const (
	FromConfig Source = iota
	FromCode
	lookalike
)

// Route is a route of the config made ready to run, with each step's fields in
// the chain's order. A nil step is off. Runs only read it.
type Route struct {
	Policy        *Policy
	Source        Source
	Name, Backend string
	Match         pattern.Match
	Mode          Mode
	// ReadOnly says that its POSTs are reads.
	ReadOnly bool

	Params []ParamRule
	Limits Limits
	Room   *Room

	Cache                      *httpcache.Route
	Tags, Invalidates, Expires []pattern.Tag
	// Public says that all users share its copies, and PerCaller that each has their own.
	Public, PerCaller bool
	// OwnPages says that it is PerCaller with no tags to say what changes a copy, so any write of its caller may.
	OwnPages bool
	// PerIdentity says that the caller is one whom the gateway identifies.
	PerIdentity bool
	// Logout says that its requests end their credentials.
	Logout bool

	Idempotency *Idempotency
	Defer       *Deferral
	Exists      *Exists
	Creates     *Creates

	Gate *admit.Route
	// Gated says that it has a backend, or slots of its own.
	Gated bool
	// Concurrency is how many those are.
	Concurrency int
	Priority    queue.Priority
	FairBy      client.Selector

	Timeout, IdleTimeout time.Duration
	// LongestRead is 0 if the config has set the timeout.
	LongestRead time.Duration
	ProxyTo     *url.URL

	Pages        *respond.Pages
	Fallback     *respond.Response
	FallbackFunc func(*http.Request, Reason) *respond.Response
}

// ParamRule is a regular expression that the whole of a path parameter must match.
type ParamRule struct {
	Name  string
	Whole *regexp.Regexp
	// Complaint is the message of its 400.
	Complaint string
}

// Limits are a route's, each list in the order in which they are asked.
type Limits struct {
	All []*charge.Limit
	// Early are those that can stand before authentication, and before a room.
	Early []*charge.Limit
	// Before are asked before the room and the caller's identity, and After then. Together they are All.
	Before, After []*charge.Limit
	// Preflights are charged to a CORS preflight in their place.
	Preflights []*charge.Limit
}

// SetLimits gives rt its limits, once it has its Policy, Match and Room. One with no ID is named after rt and its kind of key.
func (rt *Route) SetLimits(configs []charge.Config) (err error) {
	buckets, l, kinds := rt.Policy.Engine.Limiter, &rt.Limits, map[string]int{}
	for _, cfg := range configs {
		if cfg.ID == "" {
			kinds[cfg.Key.Kind]++
			cfg.Label = cfg.Key.Kind
			if n := kinds[cfg.Key.Kind]; n > 1 {
				cfg.Label += "-" + strconv.Itoa(n)
			}
			cfg.ID = rt.Name + "#" + cfg.Label
			for slices.ContainsFunc(configs, func(other charge.Config) bool { return other.ID == cfg.Label }) {
				cfg.Label += "#"
			}
		}
		built, err := charge.New(buckets, cfg)
		if err != nil {
			return err
		}
		l.All = append(l.All, built)
	}
	charge.Sort(l.All)
	for _, limit := range l.All {
		// In front of a room there are only limits by address, so that waiters spend no others.
		if limit.NeedsIdentity() || rt.Room != nil && limit.Key.Kind != "ip" {
			l.After = append(l.After, limit)
		} else {
			l.Early = append(l.Early, limit)
		}
	}
	l.Before = l.Early
	if rt.Policy.Identity == nil && rt.Room == nil {
		l.Before, l.After = l.All, nil
	}
	if rt.Match.Method == "" || rt.Match.Method == http.MethodOptions {
		l.Preflights, err = charge.Preflights(buckets, rt.Name, l.All)
	}
	return err
}

func (l *Limits) waitForTokens() bool {
	return slices.ContainsFunc(l.All, func(l *charge.Limit) bool { return l.Wait > 0 })
}

// checkParams refuses a request whose path parameters are not valid.
func (q *run) checkParams() *refusal {
	if q.route.Mode == Off || q.origin == Refresh {
		return nil
	}
	for _, rule := range q.route.Params {
		if !rule.Whole.MatchString(q.client.Param(rule.Name)) {
			return rejection(http.StatusBadRequest, rule.Complaint)
		}
	}
	return nil
}
