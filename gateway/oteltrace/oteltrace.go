// Package oteltrace puts what a gateway did with each request on that request's
// OpenTelemetry span. It is a module of its own, so that only its users depend
// on OpenTelemetry.
//
// It starts no span. Mount the middleware that does, such as otelhttp or
// otelecho, outside the gateway's.
package oteltrace

import (
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/snowshed/snowshed/gateway"
)

// Annotate is a hook for Gateway.Observe. It sets these attributes on the span
// in the request's context, leaving out those that do not apply:
//
//	snowshed.route    the route's name
//	snowshed.backend  the backend that the route names
//	snowshed.outcome  what the client got: a gateway.Outcome
//	snowshed.reason   why the request was degraded: a gateway.Reason
//	snowshed.limit    the limit that refused it
//	snowshed.cache    hit, stale or miss
//	snowshed.wait     the seconds that it waited for limits and the backend
//	snowshed.shadow   true if the handler answered, and the rest is what Enforce would have done
//
// None of them holds a client's text. The span's status is left to whoever started it.
func Annotate(r *http.Request, e gateway.Event) {
	span := trace.SpanFromContext(r.Context())
	if !span.IsRecording() {
		return
	}
	attributes := []attribute.KeyValue{attribute.Float64("snowshed.wait", e.Waited.Seconds())}
	add := func(key, value string) {
		if value != "" {
			attributes = append(attributes, attribute.String(key, value))
		}
	}
	add("snowshed.route", e.Route)
	add("snowshed.backend", e.Backend)
	add("snowshed.outcome", string(e.Outcome))
	add("snowshed.reason", string(e.Reason))
	add("snowshed.limit", e.Limit)
	add("snowshed.cache", cacheResult(e))
	if e.Shadow {
		attributes = append(attributes, attribute.Bool("snowshed.shadow", true))
	}
	span.SetAttributes(attributes...)
}

func cacheResult(e gateway.Event) string {
	switch {
	case e.Outcome == gateway.OutcomeFresh:
		return "hit"
	case e.Outcome == gateway.OutcomeStale:
		return "stale"
	case e.CacheAsked:
		return "miss"
	}
	return ""
}
