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

// A check judges the visits that began in one span of time.
type check func(visits) error

// span is judged when the load has ended, so that slow answers count too.
type span struct {
	name     string
	from, to time.Time
	checks   []check
}

// watch lets the load run for d, and has checks judge that time.
func (r *rig) watch(name string, d time.Duration, checks ...check) {
	r.during(name, func() { time.Sleep(d) }, checks...)
}

func (r *rig) during(name string, act func(), checks ...check) {
	from := time.Now()
	act()
	r.spans = append(r.spans, span{name: name, from: from, to: time.Now(), checks: checks})
}

func (r *rig) record(v visit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.visits = append(r.visits, v)
}

func (r *rig) judge() {
	slices.SortFunc(r.visits, func(a, b visit) int { return a.began.Compare(b.began) })
	for _, s := range r.spans {
		within := visits(r.visits).where(func(v visit) bool { return !v.began.Before(s.from) && v.began.Before(s.to) })
		for _, check := range s.checks {
			if err := check(within); err != nil {
				r.t.Errorf("%s: %v", s.name, err)
			}
		}
	}
}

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

// holds checks that admitted is between low and high times what b allows. The
// lower bound counts only the time in which the load really ran, and lets each
// instance be left with all but a whole token.
func (b bucket) holds(what string, offered visits, admitted int, low, high float64) error {
	least := math.Floor(low*float64(b.perSecond*len(offered))/float64(b.offered)) - fleetSize
	most := high*float64(b.perSecond)*offered.seconds() + float64(b.burst)
	if len(offered) == 0 || float64(admitted) < least || float64(admitted) > most {
		return fmt.Errorf("%s: %d of %d requests in %.2fs, want %.0f to %.0f", what, admitted, len(offered), offered.seconds(), least, most)
	}
	return nil
}

func limitHolds(low, high float64) check {
	return func(vs visits) error {
		offered := vs.to("sale")
		return saleLimit.holds("the global limit admitted", offered, len(offered.where(visit.ok)), low, high)
	}
}

func backendRateHolds(low, high float64) check {
	return func(vs visits) error {
		offered := vs.to("search")
		return searchRate.holds("the backend's rate admitted", offered, offered.queries(), low, high)
	}
}

func limitsHold(vs visits) error {
	return errors.Join(limitHolds(0.9, 1.1)(vs), backendRateHolds(0.9, 1.1)(vs))
}

// limitsHoldThroughAChange is for a span that includes the timeouts by which a failure is noticed.
func limitsHoldThroughAChange(vs visits) error {
	return errors.Join(limitHolds(0.8, 1.1)(vs), backendRateHolds(0.8, 1.1)(vs))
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

// databaseRests allows each open breaker one probe in each openFor, and one
// more for a call that was let in as it opened.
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
