package charge

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// maxCost is the most that one request can cost.
const maxCost = 1_000_000_000

// bill is what is known so far of a request's real cost under one limit.
type bill struct {
	called bool // the handler ran
	status int  // the handler's, or 0
	// stated is the cost that the handler gave, and source says how.
	stated int
	source source
	// final is the cost as the innermost mount worked it out, if closed.
	final  int
	closed bool
}

type source uint8

const (
	unstated source = iota
	fromHeader
	fromCall
)

// Ending is how a request ended for its client.
type Ending struct {
	Status int
	// Busy says that it got nothing but the gateway's "system busy".
	Busy bool
}

// SetCost gives the real cost under the named limits, or with no names under
// those that have a Cost or a CostFrom. It reports whether there was one.
func (rc *Receipt) SetCost(cost int, names []string) (found bool) {
	if !rc.settles || cost < 0 {
		return false
	}
	defer rc.lock().Unlock()
	set := func(t *token) {
		priced := t.limit.Cost > 0 || t.limit.CostFrom.Kind != ""
		if len(names) == 0 && priced || slices.Contains(names, t.limit.ID) && t.limit.Settles() {
			t.bill.stated, t.bill.source, found = cost, fromCall, true
		}
	}
	rc.each(Real, set)
	rc.each(Trial, set)
	return found
}

// Answered records the end of the handler's run. status is 0 if it gave none,
// and h holds its headers and trailers.
func (rc *Receipt) Answered(status int, h http.Header) {
	if !rc.settles {
		return
	}
	defer rc.lock().Unlock()
	rc.each(rc.set, func(t *token) {
		t.bill.called, t.bill.status = true, status
		if name := t.limit.CostFrom.Name; name != "" && t.bill.source != fromCall {
			if cost, ok := costIn(h, name); ok {
				t.bill.stated, t.bill.source = cost, fromHeader
			}
		}
	})
}

// costIn reads the last value of a field, so that a trailer outranks a header. A fraction is rounded up.
func costIn(h http.Header, name string) (int, bool) {
	values := h[name]
	for key, trailer := range h {
		if rest, isTrailer := strings.CutPrefix(key, http.TrailerPrefix); isTrailer && strings.EqualFold(rest, name) {
			values = trailer
		}
	}
	if len(values) == 0 {
		return 0, false
	}
	text := strings.TrimSpace(values[len(values)-1])
	cost, err := strconv.ParseFloat(text, 64)
	isNumber := text != "" && text[0] >= '0' && text[0] <= '9'
	if !isNumber || err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, false
	}
	return int(math.Ceil(min(cost, maxCost))), true
}

// Settle replaces this mount's reservations by the real cost, and frees its
// slots. Earlier mounts settle their own later, at the cost that is found here.
func (rc *Receipt) Settle(ctx context.Context, end Ending) {
	if !rc.settles {
		return
	}
	defer rc.lock().Unlock()
	rc.each(rc.set, func(t *token) {
		if !t.bill.closed {
			t.bill.final, t.bill.closed = t.limit.realCost(t.bill, end), true
		}
	})
	for i := range rc.tokens {
		rc.tokens[i].Settle(ctx, rc.tokens[i].bill.final)
	}
}

func (l *Limit) realCost(b bill, end Ending) int {
	switch {
	case !l.counts(cmp.Or(b.status, end.Status)):
		return 0
	case b.source != unstated:
		return b.stated
	case b.called:
		return l.reserved()
	case end.Busy && l.Quota.Count > 0:
		return 0 // a customer does not pay for an outage
	case end.Busy || l.CostFrom.Kind != "":
		return 1 // the backend did no work, yet a flood must end
	}
	return l.reserved()
}

func (l *Limit) counts(status int) bool {
	if len(l.Count) == 0 || status == 0 { // a panic may be of the client's making
		return true
	}
	code := [3]byte{byte('0' + status/100%10), byte('0' + status/10%10), byte('0' + status%10)} //nolint:gosec // digits
	return slices.ContainsFunc(l.Count, func(counted string) bool {
		return counted == string(code[:]) || counted[0] == code[0] && counted[1:] == "xx"
	})
}
