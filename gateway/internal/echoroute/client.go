package echoroute

import (
	"net/http"
	"reflect"
	"strings"

	"github.com/snowshed/snowshed/internal/httpx"
)

// Client is the writer through which the gateway answers: Echo's Response, as outer middleware has left it.
type Client struct {
	To http.ResponseWriter
	// Status and Size are those of an answer that went past Echo, which its Response has yet to be told.
	Status int
	Size   int64

	direct bool
}

// Header implements http.ResponseWriter.
func (c *Client) Header() http.Header { return c.To.Header() }

// Unwrap lets an http.ResponseController reach the connection.
func (c *Client) Unwrap() http.ResponseWriter { return c.To }

// WriteHeader sends a 1xx past Echo, whose writers would take it for the final status.
func (c *Client) WriteHeader(status int) {
	if httpx.IsInterim(status) {
		beneathEcho(c.To).WriteHeader(status)
		return
	}
	if c.direct {
		c.Status = status
	}
	c.To.WriteHeader(status)
}

// Write implements http.ResponseWriter.
func (c *Client) Write(p []byte) (int, error) {
	n, err := c.To.Write(p)
	c.Size += int64(n)
	return n, err
}

// Bypass implements respond.Bypasser. Echo's Response would run hooks that use
// the context of a handler that is still running, and Gzip would hold the end
// of the answer back until it returns.
func (c *Client) Bypass() { c.To, c.direct = beneathEcho(c.To), true }

// beneathEcho unwraps the writers of Echo and of its middleware.
func beneathEcho(w http.ResponseWriter) http.ResponseWriter {
	for {
		wrapper, wraps := w.(interface{ Unwrap() http.ResponseWriter })
		if t := reflect.TypeOf(w); !wraps || t.Kind() != reflect.Pointer || !strings.HasPrefix(t.Elem().PkgPath(), "github.com/labstack/echo/") {
			return w
		}
		w = wrapper.Unwrap()
	}
}
