package gateway

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/chain"
	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/limiter"
)

// AccessLog says which requests get a line in the Logger, at the level Info.
type AccessLog struct {
	// Requests is "problems" for those that were refused or degraded, "all" or "none". Default "problems".
	Requests string `yaml:"requests"`
	// Rate bounds the lines of refusals, and likewise all others. Default 50/s, and 10000/s for "all".
	Rate limiter.Rate `yaml:"rate"`
}

func (r *resolver) accessLog(at resolve.Field, a AccessLog) AccessLog {
	a.Requests = cmp.Or(strings.ToLower(strings.TrimSpace(a.Requests)), "problems")
	if choices := []string{"problems", "all", "none"}; !slices.Contains(choices, a.Requests) {
		r.Unknown(at.Key("requests"), "choice", a.Requests, choices)
	}
	r.Rate(at.Key("rate"), a.Rate)
	return a
}

func (a AccessLog) compile() chain.Logging {
	usual := limiter.Rate{Count: 50, Per: time.Second}
	switch a.Requests {
	case "none":
		return chain.Logging{}
	case "all":
		usual.Count = 10_000
	}
	rate := cmp.Or(a.Rate, usual)
	return chain.Logging{All: a.Requests == "all", Interval: max(rate.Per/time.Duration(rate.Count), 1)}
}
