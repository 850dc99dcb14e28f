package responsecache

import (
	"context"
	"errors"
	"net/http"
)

// Gate is an Origin that can refuse before Redis is asked. It is for package
// gateway; applications need only Origin.
type Gate interface {
	Origin
	// Screen is called when memory has no copy. Its error is ServeGated's.
	Screen(ctx context.Context) error
	// Refusal is the error that Fetch would return at once, or nil. It must not
	// take a token or a slot.
	Refusal() error
	// Outranks reports whether this request should try for itself after the
	// request that it waited for was refused with err.
	Outranks(err error) bool
	// Caller tells clients apart when slow ones must be cut. With "", their addresses do.
	Caller() string
	// Storable can veto storing a whole response, and must not change it. The
	// client gets the response, and an older copy stays. A background refresh
	// asks the Origin from Detach, if that is a Gate too.
	Storable(status int, h http.Header, body []byte) bool
}

// openGate is a Gate that lets every request through to a plain Origin.
type openGate struct{ Origin }

func (g openGate) Screen(ctx context.Context) error {
	if s, ok := g.Origin.(interface{ Screen(context.Context) error }); ok {
		return s.Screen(ctx)
	}
	return nil
}

func (openGate) Caller() string                         { return "" }
func (openGate) Refusal() error                         { return nil }
func (openGate) Outranks(error) bool                    { return false }
func (openGate) Storable(int, http.Header, []byte) bool { return true }

func (g openGate) Fetch(ctx context.Context, w http.ResponseWriter, r *http.Request, attempt Attempt) error {
	attempt.Forward()
	attempt.call = nil // an Origin may compare its Attempt with a literal
	return g.Origin.Fetch(ctx, w, r, attempt)
}

// Reasoner is an error that names its own Snowshed-Degraded. Any other error
// is named by its text. It is for package gateway.
type Reasoner interface {
	error
	DegradedReason() string
}

type reason string

func (r reason) Error() string          { return string(r) }
func (r reason) DegradedReason() string { return string(r) }

func degradedReason(err error) string {
	if r, ok := errors.AsType[Reasoner](err); ok {
		return r.DegradedReason()
	}
	return err.Error()
}

// originCall is the cache's side of one call of Fetch.
type originCall interface {
	forward()
	hasSent() bool
	giveUp(err error) Answer
}

// Forward tells the cache that a Gate has admitted the request and now calls
// its backend, so that Cache-Status can tell a failure from a refusal. It is
// for package gateway.
func (a Attempt) Forward() {
	if a.call != nil {
		a.call.forward()
	}
}

// Sent reports whether any of the final response has gone on to the client
// instead of into a buffer. It is for package gateway, is safe from any
// goroutine, and is false unless a Gate was given the Attempt.
func (a Attempt) Sent() bool { return a.call != nil && a.call.hasSent() }

// GiveUp ends the attempt of a handler that ignores its deadline. Requests
// that wait for it go on as if Fetch had returned err, the rebuild lock is
// freed, and the client gets the stale copy. If there is none the Status is 0,
// and the caller writes the answer. ServeGated writes nothing more.
//
// It is for package gateway. Call it at most once, while Fetch is blocked and
// Sent is false. Nothing may use Fetch's writer from then on, and Fetch must
// return err, after GiveUp has returned.
func (a Attempt) GiveUp(err error) Answer {
	if a.call == nil {
		return Answer{}
	}
	return a.call.giveUp(err)
}

func (c *capture) forward()      { c.fill.forward() }
func (c *capture) hasSent() bool { return c.fill.sent.Load() }

func (c *capture) giveUp(err error) Answer {
	f := c.fill
	c.takeBody()
	c.attempt.Fail(c.ctx, err)
	if f.lookup == nil {
		return Answer{}
	}
	result, err := c.attempt.StandIn(err)
	answer, _ := f.lookup.respond(f, result, err)
	if answer.Status != 0 {
		_ = http.NewResponseController(f.client).Flush() // the server would wait for the handler
	}
	f.early = &answer
	return answer
}
