package echov4

import (
	"bufio"
	"net"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/snowshed/snowshed/internal/httpx"
)

// response is the handler's Response, and the writer beneath it that reopens it
// after a 1xx: Echo v4 takes that for the final status, and ignores the one that follows.
type response struct {
	own echo.Response
	c   echo.Context
	to  http.ResponseWriter
	// writing is the request that the handler had when it wrote its status.
	writing *http.Request
	sent    bool // a final status has been written
	// hinted is the Response that a 1xx has left committed.
	hinted *echo.Response
}

func (w *response) start(c echo.Context, to http.ResponseWriter) {
	w.c, w.to = c, to
	w.own = *echo.NewResponse(w, c.Echo())
	w.own.Status = http.StatusOK
	c.SetResponse(&w.own)
}

func (w *response) begun() bool { return w.sent || w.c.Response().Committed }

// Header is nearly always called before a status is written, which makes it
// the place to reopen a Response for a handler that has kept it.
func (w *response) Header() http.Header {
	if old := w.hinted; old != nil && old.Committed && !w.sent {
		old.Status, old.Committed, w.hinted = http.StatusOK, false, nil
	}
	return w.to.Header()
}

func (w *response) WriteHeader(status int) {
	if !httpx.IsInterim(status) {
		w.sent, w.writing = true, w.c.Request()
	} else if old := w.c.Response(); old.Status == status { // it is marked as committed once this returns
		reopened := *old
		reopened.Status, w.hinted = http.StatusOK, old
		w.c.SetResponse(&reopened)
	}
	w.to.WriteHeader(status)
}

func (w *response) Write(p []byte) (int, error) {
	w.sent = true
	return w.to.Write(p)
}

func (w *response) Flush() {
	w.sent = true
	_ = http.NewResponseController(w.to).Flush() // a failure shows in the next Write
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.to).Hijack()
	w.sent = w.sent || err == nil
	return conn, buffered, err
}

func (w *response) Unwrap() http.ResponseWriter { return w.to }
