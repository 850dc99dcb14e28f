package echov5

import (
	"cmp"
	"iter"
	"net/http"
	"sync"

	"github.com/labstack/echo/v5"

	"github.com/snowshed/snowshed/gateway/internal/echoroute"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
)

// request implements chain.Adapter.
type request struct {
	c      *echo.Context
	routed *echo.Context // holds the template and the parameters
	next   echo.HandlerFunc
	client echoroute.Client[*echo.Response]

	// These are the handler's.
	writing *http.Request // the one that it had when it wrote its status
	err     error
	cutOff  bool
	// unrendered says that outer middleware is to answer for err.
	unrendered bool
}

// spareRequests are reused as Echo reuses its contexts: a handler must keep neither.
var spareRequests = sync.Pool{New: func() any { return new(request) }}

func newRequest(c *echo.Context, next echo.HandlerFunc) *request {
	q := spareRequests.Get().(*request)
	q.c, q.routed, q.next, q.client.To = c, c, next, c.Response()
	return q
}

// route asks Echo's router itself if that has not run yet, as under e.Pre.
func route(c *echo.Context, next echo.HandlerFunc) *request {
	q := newRequest(c, next)
	if c.Path() == "" {
		q.routed = c.Echo().NewContext(c.Request(), nil)
		c.Echo().Router().Route(q.routed)
	}
	return q
}

func (q *request) Application() http.Handler         { return q.c.Echo() }
func (q *request) Template() string                  { return q.routed.Path() }
func (q *request) Routes() iter.Seq2[string, string] { return routes(q.c.Echo()) }

func (q *request) Param(name string) string {
	return echoroute.Param(q.c.Request(), q.routed.Param(name))
}

// Next gives the handler a Response of its own, so that the one which outer
// middleware holds records only what the client gets.
func (q *request) Next(w http.ResponseWriter, r *http.Request) (cutOff bool, err error) {
	c := q.c
	defer c.SetRequest(c.Request())
	defer c.SetResponse(c.Response())
	own := echo.NewResponse(w, c.Logger())
	own.Status = http.StatusOK
	c.SetRequest(r)
	c.SetResponse(own)

	plan := invoke.PlanOf(w)
	if plan.Stores {
		own.Before(func() { q.writing = c.Request() })
	}
	if err = q.next(c); err == nil {
		return false, echoroute.Expired(r, c.Request(), q.writing)
	}
	if inner := answeredInside(c); inner != nil {
		cutOff = inner.CutOff
	} else if cutOff = own.Committed; !cutOff && plan.Passive {
		q.err, q.unrendered = err, true
		return false, invoke.Unrendered{Err: err, Status: cmp.Or(echo.StatusCode(err), http.StatusInternalServerError)}
	} else if !cutOff {
		c.Echo().HTTPErrorHandler(c, err)
	}
	q.err, q.cutOff = err, cutOff
	return cutOff, err
}

// answeredInside returns nil unless a mount inside this one has rendered the error.
func answeredInside(c *echo.Context) *echoroute.Answered {
	response, err := echo.UnwrapResponse(c.Response())
	if err != nil {
		return nil
	}
	answered, _ := response.ResponseWriter.(*echoroute.Answered)
	return answered
}

// statusAfter is the status that the client has got, or will get for err.
func (q *request) statusAfter(err error) int {
	_, status := echo.ResolveResponseStatus(q.c.Response(), err)
	return status
}

// finish returns the handler's error. If the client has had its answer, nothing more can be written.
func (q *request) finish() error {
	defer q.release()
	c := q.c
	if q.client.Status != 0 {
		if sent, err := echo.UnwrapResponse(c.Response()); err == nil {
			sent.Status, sent.Size, sent.Committed = q.client.Status, q.client.Size, true
		}
	}
	if q.err == nil || q.unrendered {
		return q.err
	}
	answered := echo.NewResponse(&echoroute.Answered{Headers: c.Response().Header(), CutOff: q.cutOff}, c.Logger())
	if sent, err := echo.UnwrapResponse(c.Response()); err == nil {
		answered.Status, answered.Size = sent.Status, sent.Size
	}
	answered.Committed = true
	c.SetResponse(answered)
	return q.err
}

func (q *request) release() {
	if q.err == nil {
		*q = request{}
		spareRequests.Put(q)
	}
}
