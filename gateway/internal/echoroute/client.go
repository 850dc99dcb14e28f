package echoroute

import (
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpx"
)

// Client is the writer through which the gateway answers: Echo's own, of the type Response, as outer middleware has left it.
type Client[Response http.ResponseWriter] struct {
	To http.ResponseWriter
	// Status and Size are those of an answer that went past Echo, which its Response has yet to be told.
	Status int
	Size   int64

	direct bool
}

// Header implements http.ResponseWriter.
func (c *Client[Response]) Header() http.Header { return c.To.Header() }

// Unwrap lets an http.ResponseController reach the connection.
func (c *Client[Response]) Unwrap() http.ResponseWriter { return c.To }

// WriteHeader sends a 1xx past Echo, whose writers would take it for the final status.
func (c *Client[Response]) WriteHeader(status int) {
	if httpx.IsInterim(status) {
		c.beneathEcho().WriteHeader(status)
		return
	}
	if c.direct {
		c.Status = status
	}
	c.To.WriteHeader(status)
}

// Write implements http.ResponseWriter.
func (c *Client[Response]) Write(p []byte) (int, error) {
	n, err := c.To.Write(p)
	c.Size += int64(n)
	return n, err
}

// Bypass implements respond.Bypasser. Echo's Response would run hooks that use
// the context of a handler that is still running, and Gzip would hold the end
// of the answer back until it returns.
func (c *Client[Response]) Bypass() { c.To, c.direct = c.beneathEcho(), true }

// beneathEcho unwraps Echo's Response. If the headers say that something compresses, which writer that
// is cannot be known, so it unwraps them all: down to the connection, or to a mount further out.
func (c *Client[Response]) beneathEcho() http.ResponseWriter {
	compressed := httpguts.HeaderValuesContainsToken(c.Header()["Vary"], "Accept-Encoding")
	for w := c.To; ; {
		_, isResponse := w.(Response)
		_, isOwn := w.(invoke.OwnWriter)
		wrapper, wraps := w.(interface{ Unwrap() http.ResponseWriter })
		if !wraps || isOwn || !isResponse && !compressed {
			return w
		}
		w = wrapper.Unwrap()
	}
}
