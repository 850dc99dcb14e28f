package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/snowshed/snowshed/gateway/internal/admit"
	"github.com/snowshed/snowshed/gateway/internal/charge"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/responsecache"
)

// mode is all that differs between Enforce, Shadow and Off once a route is
// compiled: enforce acts on a stage's refusal, shadow records it, and off does
// not ask. Shadow and off change nothing that a client or outer middleware sees.
type mode interface {
	// buckets is the set of token buckets that it spends from.
	buckets() charge.Set
	stateLimits(q *request)
	// refuse turns a request away before the backend, and reports whether it did.
	refuse(q *request, outcome Outcome, refusal respond.Refusal) bool
	cache(q *request) (responsecache.Answer, error)
	screen(ctx context.Context, q *request) error
	// admit fills the call's permit, or returns why the handler must not run.
	admit(ctx context.Context, c *call) error
	// guard is admit for a call to a dependency. limited says that its timeout applies.
	guard(ctx context.Context, b *backend, req admit.Request, p *admit.Permit) (limited bool, err error)
	// onFailure says what becomes of a 5xx from the handler.
	onFailure(c *call, late bool) invoke.Disposition
	// accept returns why the handler's response cannot stand, if it cannot.
	accept(c *call, res invoke.Result) error
}

var modes = map[Mode]mode{Enforce: enforce{}, Shadow: shadow{}, Off: off{}}

type enforce struct{}

func (enforce) buckets() charge.Set { return charge.Real }

func (enforce) stateLimits(q *request) {
	if q.route.informs() || q.event.Limit != "" {
		q.charged.SetFields(q.w.Header())
	}
}

var refusedStatus = []string{"snowshed; detail=refused"}

func (enforce) refuse(q *request, outcome Outcome, refusal respond.Refusal) bool {
	if h := q.w.Header(); q.route.cache != nil && q.route.informs() && len(h["Cache-Status"]) == 0 {
		h["Cache-Status"] = refusedStatus
	}
	q.conclude(outcome, "")
	q.event.Status = refusal.Status
	q.route.pages.Send(q.w, q.client.HTTP, refusal)
	return true
}

func (enforce) cache(q *request) (responsecache.Answer, error) {
	answer, err := q.route.cache.ServeGated(q, q.w, q.client.HTTP, q)
	q.retained = !answer.Hit
	return answer, err
}

func (enforce) screen(ctx context.Context, q *request) error {
	if q.absent(ctx) {
		return errAbsent
	}
	return nil
}

func (enforce) admit(ctx context.Context, c *call) error {
	q := c.request
	if q.route.gated && !q.readBody() {
		return admit.TimedOut
	}
	req := q.admission()
	req.MayWait = !c.attempt.HasCopy || q.background
	err := q.route.gate.Admit(ctx, req, &c.permit)
	q.event.Waited += c.permit.Waited
	if reason, ok := errors.AsType[admit.Reason](err); ok && c.attempt.Stores {
		return leaderRefused{reason, req.Priority, req.FairKey}
	}
	return err
}

func (enforce) guard(ctx context.Context, b *backend, req admit.Request, p *admit.Permit) (limited bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	return true, b.enforced.guards.Admit(ctx, req, p)
}

func (enforce) onFailure(c *call, late bool) invoke.Disposition {
	if late || c.hasLadder() || errors.Is(c.request.Err(), context.DeadlineExceeded) {
		return invoke.Discard
	}
	return invoke.Hold // the error that the handler returns may yet show that a dependency is at fault
}

func (enforce) accept(c *call, res invoke.Result) error {
	dependency := c.permit.DependencyFault(admit.Result{Status: res.Status, Err: res.Err})
	truncated := res.Truncated && httpx.IsSafe(c.request.method)
	switch {
	case !broke(res) && !res.Discarded && !truncated && (res.Status != 0 || !res.Interrupted()) && (dependency == "" || res.Written):
		return nil
	case res.TimedOut, errors.Is(res.Left, context.DeadlineExceeded):
		return errTimedOut
	case res.Left != nil:
		return context.Canceled
	case dependency != "":
		return dependency
	case res.CutOff:
		return errCutOff
	}
	return admit.Failed
}

type off struct{}

func (off) buckets() charge.Set                            { return charge.Trial }
func (off) stateLimits(*request)                           {}
func (off) refuse(*request, Outcome, respond.Refusal) bool { return false }
func (off) screen(context.Context, *request) error         { return nil }
func (off) onFailure(*call, bool) invoke.Disposition       { return invoke.Send }

// cache lets a write outdate its URL, since other instances may be enforcing.
func (off) cache(q *request) (responsecache.Answer, error) {
	if httpx.IsSafe(q.method) {
		return q.fetchUncached()
	}
	return shadow{}.cache(q)
}

func (off) admit(_ context.Context, c *call) error {
	c.request.route.gate.Count(c.request.admission(), &c.permit)
	return nil
}

func (off) guard(_ context.Context, b *backend, req admit.Request, p *admit.Permit) (limited bool, err error) {
	b.shadow.guards.Count(req, p)
	return false, nil
}

// accept fails only where the proxy has no response at all to pass on.
func (off) accept(_ *call, res invoke.Result) error {
	switch {
	case !errors.Is(res.Err, errUnreachable):
		return nil
	case errors.Is(res.Left, context.Canceled):
		return context.Canceled
	}
	return admit.Failed
}

type shadow struct{ off }

func (shadow) refuse(q *request, outcome Outcome, _ respond.Refusal) bool {
	q.predict(outcome, "")
	return false
}

func (shadow) cache(q *request) (responsecache.Answer, error) {
	return q.route.cache.ShadowGated(q, q.w, q.client.HTTP, q)
}

func (s shadow) admit(ctx context.Context, c *call) error {
	q := c.request
	if c.attempt.Needless {
		q.predict(OutcomeFresh, "")
	} else if !q.predicted && q.absent(ctx) {
		q.predict(OutcomeRejected, "")
	}
	if q.predicted { // Enforce would not have come as far as the gates
		return s.off.admit(ctx, c)
	}
	if err := q.route.gate.Observe(ctx, q.admission(), &c.permit); err != nil {
		q.predict(c.ladderOutcome(), reasonOf(err))
	}
	return nil
}

func (shadow) guard(ctx context.Context, b *backend, req admit.Request, p *admit.Permit) (limited bool, err error) {
	_ = b.shadow.guards.Observe(ctx, req, p) // a guard has no event to record a refusal in
	return false, nil
}

func (s shadow) accept(c *call, res invoke.Result) error {
	dependency := c.permit.DependencyFault(admit.Result{Status: res.Status, Err: res.Err})
	if failed(res) && res.Left == nil && (dependency != "" || c.hasLadder()) {
		c.request.predict(c.ladderOutcome(), cmp.Or(Reason(dependency), ReasonError))
	}
	return s.off.accept(c, res)
}

// failed reports whether the handler gave no good answer.
func failed(res invoke.Result) bool {
	return broke(res) || res.Status >= http.StatusInternalServerError || res.CutOff && res.Status < http.StatusMultipleChoices
}

func broke(res invoke.Result) bool { return res.Panicked || errors.Is(res.Err, errUnreachable) }
