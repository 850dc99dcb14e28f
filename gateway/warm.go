package gateway

import (
	"context"
	"iter"
	"net/http"
)

// WarmProgress counts the requests of a warm-up so far.
type WarmProgress struct {
	Done int
	// Failed counts those of Done that got no good answer.
	Failed int
}

// Warm fills the cache by sending requests through server, in which the
// gateway is mounted. They skip the limits and go at low priority, a few at a
// time, through each backend's rate and queue. Each needs the Host that clients
// use. Status is not Ready until Warm returns, which it does early, with an
// error, if ctx ends. report, if not nil, is called after each request.
func (g *Gateway) Warm(ctx context.Context, server http.Handler, requests iter.Seq[*http.Request], report func(WarmProgress)) (total WarmProgress, err error) {
	g.engine.Warm(ctx, server, requests, func(ok bool) {
		total.Done++
		if !ok {
			total.Failed++
		}
		if report != nil {
			report(total)
		}
	})
	return total, ctx.Err()
}
