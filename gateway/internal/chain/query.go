package chain

import (
	"cmp"
	"net/http"
	"time"

	"github.com/snowshed/snowshed/gateway/internal/invoke"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/httpx"
)

// meaning is the request's method as every step takes it: a POST to a read_only route is a QUERY.
func (q *run) meaning() string {
	if q.route.ReadOnly && q.method == http.MethodPost {
		return httpx.MethodQuery
	}
	return q.method
}

// reads reports whether the request changes nothing.
func (q *run) reads() bool { return httpx.IsSafe(q.meaning()) }

// query reads the body of a read that has one, for the cache's key. It returns nil for any other request.
func (q *run) query() *httpcache.Query {
	if q.meaning() != httpx.MethodQuery {
		return nil
	}
	body, whole := invoke.PeekBody(q.w, q.client.HTTP, q.bodyTimeout())
	return &httpcache.Query{Body: body, Whole: whole}
}

func (q *run) bodyTimeout() time.Duration {
	return max(cmp.Or(q.route.Timeout, earlyBodyTimeout), q.route.IdleTimeout)
}
