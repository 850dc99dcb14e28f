package deferred

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/seal"
)

const (
	maxRetryAfter = time.Minute
	// A backend that keeps idempotency keys answers 409 while an earlier attempt
	// still runs. conflictPatience is how long that is believed.
	conflictPatience = time.Minute
)

// Replay describes a stored write to Config.Send.
type Replay struct {
	Route string
	// Path is the one that the gateway saw when it stored the write.
	Path     string
	Identity []byte
}

// Report is what the gateway knows of a replay, besides its response.
type Report struct {
	// NoRoute says that it was not sent, as the config has no route for it.
	NoRoute bool
	// Unsent says that the handler did not get it, and will not.
	Unsent bool
	// Passed says that the response is the handler's own, or the start of it.
	Passed bool
	// Authenticated says that authentication is known to have passed.
	Authenticated bool
	// Refusal is why a gate refused it, or a guarded call that its handler made.
	Refusal string
	// Failure is why a call of the backend gave no whole answer. Unreachable says that this was the backend's silence.
	Failure     string
	Unreachable bool
	// Unsettled is how long a call that was cut short may yet commit.
	Unsettled time.Duration
	// OthersSucceed says that the backend has lately answered other calls.
	OthersSucceed bool
}

func (s *Stage) replay(ctx context.Context, route string, runs []journal.Run) journal.Result {
	entry := runs[0][0]
	write, err := s.cfg.Keys().open(route, entry.Data)
	if errors.Is(err, seal.ErrUnknownSecret) {
		return journal.Result{Verdict: journal.Rejected, Reason: journal.ReasonUnreadable, Detail: err.Error(), Needs: journal.SecretOffer(seal.IDOf(entry.Data))}
	}
	r, malformed := write.request.build(ctx, cmp.Or(write.accepted, entry.At))
	if err != nil || malformed != nil {
		return journal.Result{Verdict: journal.Rejected, Reason: journal.ReasonUnreadable, Detail: seal.ErrDamaged.Error()}
	}

	w := message.NewRecorder(nil, write.maxAnswer)
	report := s.cfg.Send(w, r, Replay{Route: route, Path: write.request.path, Identity: write.identity})
	if report.NoRoute {
		return journal.Result{Verdict: journal.Rejected, Reason: journal.ReasonNoRoute, Detail: "the config has no route for it", Needs: route}
	}
	if ctx.Err() != nil && w.Status() == 0 {
		report.Failure, report.Passed = cmp.Or(report.Failure, "a shutdown"), false
	}
	answer := w.Answer(report.Failure == "")
	result := judge(report, answer, write.repeatable)
	if answer.Status == http.StatusConflict && write.repeatable && (write.tried || entry.Tried) {
		result.Patience = conflictPatience
	}
	if result.Verdict != journal.Postponed && (report.Passed || report.Failure+report.Refusal == "") {
		delete(answer.Header, "Set-Cookie") // whoever has the receipt's URL can read the answer
		anchorLocation(answer.Header, write.request.target)
		result.Answer = seal.New(write.token).Seal(entry.ID, answer.Encode())
	}
	return result
}

// anchorLocation makes a Location such as "thanks" or "?sent" mean at the receipt what it meant at the write's own URL.
func anchorLocation(h http.Header, target string) {
	to, err := url.Parse(h.Get("Location"))
	if err != nil || h.Get("Location") == "" || to.Scheme+to.Host != "" || strings.HasPrefix(to.Path, "/") {
		return
	}
	if from, err := url.ParseRequestURI(target); err == nil {
		from.RawQuery = "" // it may hold a credential
		to = from.ResolveReference(to)
		h.Set("Location", (&url.URL{Path: "/" + strings.TrimLeft(to.Path, "/"), RawPath: to.RawPath, RawQuery: to.RawQuery, Fragment: to.Fragment}).String())
	}
}

// judge decides what a replay has shown. A write that is not repeatable is
// postponed only if it is sure that nothing was applied.
func judge(report Report, answer message.Answer, repeatable bool) journal.Result {
	status := answer.Status
	result := journal.Result{Detail: fmt.Sprint("the answer was ", status), Wait: report.Unsettled, OthersSucceed: report.OthersSucceed}
	seconds, _ := strconv.ParseUint(answer.Header.Get("Retry-After"), 10, 16)
	asked := min(time.Duration(seconds)*time.Second, maxRetryAfter)
	// A success stands even if its body breaks off.
	broke := report.Failure != "" && (!report.Passed || status >= http.StatusMultipleChoices)

	switch {
	case report.Refusal != "" && (report.Unsent || repeatable):
		result.Verdict = journal.Postponed
	case report.Refusal != "":
		result.Verdict, result.Detail = journal.Failed, "its handler had begun when a call was refused: "+report.Refusal
	case report.Unsent && !repeatable && (broke || status >= http.StatusInternalServerError):
		result.Verdict, result.Wait = journal.Postponed, time.Second
	case broke:
		result.Verdict, result.Detail = journal.Failed, "the call ended in "+report.Failure
		result.Unavailable, result.Unexplained = report.Unreachable, true
	case status >= http.StatusInternalServerError:
		result.Verdict, result.Wait = journal.Failed, max(result.Wait, asked)
		result.Unavailable = status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
	case status == http.StatusRequestTimeout, status == http.StatusTooEarly, status == http.StatusTooManyRequests, status == http.StatusConflict && asked > 0:
		result.Verdict, result.Wait = journal.Postponed, max(asked, time.Second)
	case status >= http.StatusBadRequest:
		result.Verdict = journal.Rejected
	case !report.Passed: // such as a login page, or a redirect to one
		result.Verdict, result.Detail = journal.Rejected, result.Detail+", from outside the route"
	case status < http.StatusMultipleChoices:
		result.Verdict = journal.Applied
	case status != http.StatusFound && status != http.StatusSeeOther:
		result.Verdict = journal.Rejected
	case report.Authenticated:
		result.Verdict = journal.Applied
	default:
		result.Verdict, result.Reason = journal.Rejected, journal.ReasonUncertain
		result.Detail += ", which may lead to a login page or to the result"
	}
	return result
}
