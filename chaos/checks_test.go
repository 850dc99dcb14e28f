package chaos

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"
)

const (
	// hang is less than the 5 s for which a default client waits on a frozen Redis.
	hang = 4 * time.Second
	// broadcastGrace stands for the promised 100 ms, on a machine that may stall.
	broadcastGrace = time.Second
)

// visits are in the order in which they began.
type visits []visit

func (vs visits) where(keep func(visit) bool) visits {
	return slices.DeleteFunc(slices.Clone(vs), func(v visit) bool { return !keep(v) })
}

func (vs visits) to(routes ...string) visits {
	return vs.where(func(v visit) bool { return slices.Contains(routes, v.route) })
}

func (vs visits) queries() int { return len(vs.where(func(v visit) bool { return v.queried })) }

// seconds runs from the first request to the last answer.
func (vs visits) seconds() (longest float64) {
	for _, v := range vs {
		longest = max(longest, v.ended.Sub(vs[0].began).Seconds())
	}
	return longest
}

// all fails if a visit does not hold, or if there is none to judge.
func (vs visits) all(what string, holds func(visit) bool) error {
	if len(vs) == 0 {
		return fmt.Errorf("no request shows that %s", what)
	}
	if bad := vs.where(func(v visit) bool { return !holds(v) }); len(bad) > 0 {
		return fmt.Errorf("want that %s, but not so for %d of %d, first %+v", what, len(bad), len(vs), bad[0])
	}
	return nil
}

func (b bucket) atMost(times float64, what string, offered visits, admitted int) error {
	most := times*float64(b.perSecond)*offered.seconds() + float64(b.burst)
	if len(offered) == 0 || float64(admitted) > most {
		return fmt.Errorf("%s admitted %d of %d requests in %.2fs, want at most %.0f", what, admitted, len(offered), offered.seconds(), most)
	}
	return nil
}

// atLeast counts only the time in which the load really ran, and lets each
// instance be left with all but a whole token.
func (b bucket) atLeast(times float64, what string, offered visits, admitted int) error {
	least := math.Floor(times*float64(b.perSecond*len(offered))/float64(b.offered)) - fleetSize
	if len(offered) == 0 || float64(admitted) < least {
		return fmt.Errorf("%s admitted %d of %d requests, want at least %.0f", what, admitted, len(offered), least)
	}
	return nil
}

func limitAtMost(times float64) check {
	return func(vs visits) error {
		return saleLimit.atMost(times, "the global limit", vs.to("sale"), len(vs.to("sale").where(visit.ok)))
	}
}

func limitAtLeast(times float64) check {
	return func(vs visits) error {
		return saleLimit.atLeast(times, "the global limit", vs.to("sale"), len(vs.to("sale").where(visit.ok)))
	}
}

func backendAtMost(times float64) check {
	return func(vs visits) error {
		return searchRate.atMost(times, "the backend's rate", vs.to("search"), vs.to("search").queries())
	}
}

func backendAtLeast(times float64) check {
	return func(vs visits) error {
		return searchRate.atLeast(times, "the backend's rate", vs.to("search"), vs.to("search").queries())
	}
}

func limitsHold(vs visits) error { return errors.Join(limitAtMost(1.1)(vs), backendAtMost(1.1)(vs)) }

func limitsAreReached(vs visits) error {
	return errors.Join(limitAtLeast(0.9)(vs), backendAtLeast(0.9)(vs))
}

// cacheSparesTheDatabase allows each instance to load each product once in its
// lifetime, and once more for doubting its copy.
func cacheSparesTheDatabase(vs visits) error {
	reads := vs.to("product")
	most := fleetSize * products * (reads.seconds()/productTTL.Seconds() + 2)
	if float64(reads.queries()) > most {
		return fmt.Errorf("%d of %d reads of products reached the database in %.2fs, want at most %.0f", reads.queries(), len(reads), reads.seconds(), most)
	}
	return nil
}

// databaseRests allows each open breaker one probe in each openFor.
func databaseRests(vs visits) error {
	const breakers = 2 * fleetSize
	most := breakers * (vs.seconds()/openFor.Seconds() + 1)
	if float64(vs.queries()) > most {
		return fmt.Errorf("%d queries in %.2fs, want at most %.0f", vs.queries(), vs.seconds(), most)
	}
	return nil
}

func answers(route string, status int) check {
	return func(vs visits) error {
		return vs.to(route).all(fmt.Sprintf("%s answers %d", route, status), func(v visit) bool { return v.status == status })
	}
}

func nobodyHangs(vs visits) error {
	return vs.all("nobody hangs", func(v visit) bool { return v.ended.Sub(v.began) < hang })
}

func refusalsAreClear(vs visits) error {
	return vs.all("an answer is a 200, the handler's own error or a clear refusal", func(v visit) bool {
		switch v.status {
		case http.StatusBadGateway:
			return v.queried
		case http.StatusTooManyRequests:
			return v.retryAfter != ""
		case http.StatusServiceUnavailable:
			return v.retryAfter != "" && v.degraded != ""
		}
		return v.ok()
	})
}

func writersReadTheirWrites(vs visits) error {
	return noOldValue(vs, "the writing instance never serves the old value", func(write, read visit) bool {
		return write.instance == read.instance && write.ended.Before(read.began)
	})
}

func everyoneReadsEveryWrite(vs visits) error {
	return noOldValue(vs, "no instance serves the old value for long", func(write, read visit) bool {
		return write.ended.Add(broadcastGrace).Before(read.began)
	})
}

func noOldValue(vs visits, what string, binds func(write, read visit) bool) error {
	writes := vs.to("restock").where(visit.ok)
	return vs.to("stock").where(visit.ok).all(what, func(read visit) bool {
		return !slices.ContainsFunc(writes, func(write visit) bool {
			return write.id == read.id && binds(write, read) && read.version < write.version
		})
	})
}

// exhaustedClient spends its quota before the failure, and keeps asking.
const exhaustedClient = "0"

func exhaustedClientIsRefused(vs visits) error {
	return answers("quota", http.StatusTooManyRequests)(vs.where(func(v visit) bool { return v.id == exhaustedClient }))
}
