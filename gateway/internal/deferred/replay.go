package deferred

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/message"
	"github.com/snowshed/snowshed/internal/journal"
	"github.com/snowshed/snowshed/internal/seal"
)

const maxRetryAfter = time.Minute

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
	// Reached says that it got through outer middleware and the gateway, as far as the handler.
	Reached bool
	// Refused says that the gateway did not call the backend.
	Refused bool
	// Failure is why a call of the backend gave no answer, if it gave none.
	Failure string
	// Unsettled is how long a call that was cut short may yet commit.
	Unsettled time.Duration
	// OthersSucceed says that the backend has lately answered other calls.
	OthersSucceed bool
}

func (s *Stage) replay(ctx context.Context, route string, runs []journal.Run) journal.Result {
	entry := runs[0][0]
	plain, err := s.cfg.Keys().Open(route, entry.Data)
	if errors.Is(err, seal.ErrUnknownSecret) {
		return journal.Result{Verdict: journal.Rejected, Reason: journal.ReasonUnreadable, Detail: err.Error(), Needs: journal.SecretOffer(seal.IDOf(entry.Data))}
	}
	write := decode(plain)
	r, malformed := write.request.build(ctx)
	if err != nil || malformed != nil {
		return journal.Result{Verdict: journal.Rejected, Reason: journal.ReasonUnreadable, Detail: seal.ErrDamaged.Error()}
	}

	w := message.NewRecorder(nil, write.maxAnswer)
	report := s.cfg.Send(w, r, Replay{Route: route, Path: write.request.path, Identity: write.identity})
	answer := w.Answer(report.Failure == "")
	if report.Failure != "" && w.Status() == 0 || ctx.Err() != nil && w.Status() == 0 {
		answer.Status = http.StatusServiceUnavailable
	}
	result := judge(report, answer)
	if report.NoRoute {
		result.Needs = route
	} else if result.Verdict != journal.Postponed && (result.Verdict != journal.Failed || report.Failure == "") {
		delete(answer.Header, "Set-Cookie") // whoever has the receipt's URL can read the answer
		result.Answer = seal.New(write.token).Seal(entry.ID, answer.Encode())
	}
	return result
}

func judge(report Report, answer message.Answer) journal.Result {
	status := answer.Status
	result := journal.Result{Detail: fmt.Sprint("the answer was ", status), Wait: report.Unsettled, OthersSucceed: report.OthersSucceed}
	seconds, _ := strconv.ParseUint(answer.Header.Get("Retry-After"), 10, 16)
	asked := min(time.Duration(seconds)*time.Second, maxRetryAfter)
	switch {
	case report.NoRoute:
		result.Verdict, result.Reason, result.Detail = journal.Rejected, journal.ReasonNoRoute, "the config has no route for it"
	case report.Refused:
		result.Verdict = journal.Postponed
	case report.Failure != "" && status >= http.StatusMultipleChoices:
		result.Verdict, result.Detail, result.Outage = journal.Failed, "the call ended in "+report.Failure, true
	case status >= http.StatusInternalServerError:
		result.Verdict, result.Wait = journal.Failed, max(result.Wait, asked)
		result.Outage = status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
	// A backend that keeps idempotency keys answers 409 while the first attempt still runs.
	case status == http.StatusRequestTimeout, status == http.StatusTooEarly, status == http.StatusTooManyRequests, status == http.StatusConflict && asked > 0:
		result.Verdict, result.Wait = journal.Postponed, max(asked, time.Second)
	case status >= http.StatusBadRequest:
		result.Verdict = journal.Rejected
	case !report.Reached: // such as a login page, or a redirect to one
		result.Verdict, result.Detail = journal.Rejected, result.Detail+", from outside the route"
	default:
		result.Verdict = journal.Applied
	}
	return result
}
