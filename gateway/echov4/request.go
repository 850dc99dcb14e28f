package echov4

import (
	"errors"
	"iter"
	"net/http"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/gateway/internal/echoroute"
	"github.com/snowshed/snowshed/gateway/internal/invoke"
)

// request implements chain.Adapter.
type request struct {
	c      echo.Context
	routed echo.Context // holds the template and the parameters
	next   echo.HandlerFunc
	client echoroute.Client[*echo.Response]

	// These are the handler's.
	response response
	err      error
	cutOff   bool
	// unrendered says that outer middleware is to answer for err.
	unrendered bool
}

// spareRequests are reused as Echo reuses its contexts: a handler must keep neither.
var spareRequests = sync.Pool{New: func() any { return new(request) }}

func newRequest(c echo.Context, next echo.HandlerFunc) *request {
	q := spareRequests.Get().(*request)
	q.c, q.routed, q.next, q.client.To = c, c, next, c.Response()
	return q
}

// route asks Echo's router itself if that has not run yet, as under e.Pre.
func route(c echo.Context, next echo.HandlerFunc) *request {
	q := newRequest(c, next)
	if c.Path() == "" {
		e, r := c.Echo(), c.Request()
		router, hosted := e.Routers()[r.Host]
		if !hosted {
			router = e.Router()
		}
		q.routed = e.NewContext(r, nil)
		router.Find(r.Method, echo.GetPath(r), q.routed)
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
	own := &q.response
	own.start(c, w)
	c.SetRequest(r)

	var recovered error
	plan := invoke.PlanOf(w)
	if plan.Stores {
		recovered, err = watchRecover(c, q.next)
	} else {
		err = q.next(c)
	}
	inner, rendered := c.Response().Writer.(*echoroute.Answered) // by a mount inside this one
	switch {
	case err == nil && recovered != nil:
		return true, recovered
	case err == nil:
		return false, echoroute.Expired(r, c.Request(), own.writing)
	case rendered:
		cutOff = inner.CutOff
	case own.begun():
		cutOff = true
	case plan.Passive:
		q.err, q.unrendered = err, true
		return false, invoke.Unrendered{Err: err, Status: statusOf(err)}
	default:
		c.Error(err)
	}
	q.err, q.cutOff = err, cutOff
	return cutOff, err
}

func statusOf(err error) int {
	if e, ok := errors.AsType[*echo.HTTPError](err); ok {
		return e.Code
	}
	return http.StatusInternalServerError
}

// statusAfter is the status that the client has got, or will get for err.
func (q *request) statusAfter(err error) int {
	if sent := q.c.Response(); sent.Committed || err == nil {
		return sent.Status
	}
	return statusOf(err)
}

// finish returns the handler's error. If the client has had its answer, nothing more can be written.
func (q *request) finish() error {
	defer q.release()
	sent := q.c.Response()
	if q.client.Status != 0 {
		sent.Status, sent.Size, sent.Committed = q.client.Status, q.client.Size, true
	}
	if q.err != nil && !q.unrendered {
		answered := echo.NewResponse(&echoroute.Answered{Headers: sent.Header(), CutOff: q.cutOff}, q.c.Echo())
		answered.Status, answered.Size, answered.Committed = sent.Status, sent.Size, true
		q.c.SetResponse(answered)
	}
	return q.err
}

func (q *request) release() {
	if q.err == nil {
		*q = request{}
		spareRequests.Put(q)
	}
}
