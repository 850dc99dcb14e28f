package chain

import (
	"sync"

	"github.com/snowshed/snowshed/gateway/internal/client"
)

// A run takes 1.4 kB, and collecting that was a quarter of the gateway's work for
// a request (see BenchmarkChain). So it is used again if nothing can refer to it.
//
// The handler's context may live on in a goroutine, and leads to the run. Most
// handlers never ask it for that: only guards, nested mounts and calls such as
// SetCost do. A run that was asked for is left to the collector. One that was not
// is reused, and whoever asks later gets a stand-in.

var spareRuns = sync.Pool{New: func() any { return new(run) }}

// The values of call.use.
const (
	private = iota
	shared
	reused
)

// release ends the caller's use of the run.
func (q *run) release() {
	if q.write != nil || q.fill != nil || q.result.Waited > 0 { // the timer of a wait may still be reading q.ctx
		return
	}
	// Once the response has been sent whole, its writer calls no hook any more.
	if c := q.call; c != nil && (!c.handler.Spent() || !c.use.CompareAndSwap(private, reused)) {
		return
	}
	*q = run{}
	spareRuns.Put(q)
}

// share reports whether the call still has its run, which is then never reused.
func (c *call) share() bool { return c.use.CompareAndSwap(private, shared) || c.use.Load() == shared }

// Value implements invoke.Hooks.
func (c *call) Value(key any) any {
	switch e := c.route.Policy.Engine; key {
	case runKey{e}:
		if c.share() {
			return c.run
		}
		return c.standIn()
	case permitKey{e}:
		if c.share() {
			return &c.run.permit
		}
	}
	return nil
}

// standIn says of a run that has ended what a guard needs: its route and its caller.
func (c *call) standIn() *run {
	rt, r := c.route, c.handler.Request()
	q := &run{engine: rt.Policy.Engine, route: rt, method: r.Method, path: r.URL.Path}
	q.client = client.Request{HTTP: r, Proxies: rt.Policy.Proxies, Match: &rt.Match, Path: r.URL.EscapedPath()}
	_, q.errand = q.engine.placeOf(r)
	return q
}
