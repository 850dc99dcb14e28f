// Package admit decides whether a backend may be called now, and judges how
// the call ended. A call passes the operator's switches, the breaker, its
// route's slots, the backend's rate and the backend's slots, in that order.
// The package sees no HTTP request: routes, guards and replayed writes all
// describe their calls as a Request.
//
// A call can wait three times: for its route's slots, for a token and for a slot. Each line holds
// queue.size calls, and queue.wait covers all three. A call that has a stale copy waits only if its
// turn is near, and for 100 ms at most. So in a long overload a copy may not be refreshed until its
// stale window ends.
//
// # What counts against a backend
//
//   - A 5xx, an error after a 2xx began, a panic, no connection, the timeout, or a slow call.
//   - A deadline from outer middleware, if the call ran for twice its route's usual time, for 5 ms,
//     and for longer than it waited.
//   - A client's hang-up, if the call ran for five times its route's usual time and for 100 ms.
//
// A failure that a slow client or a guarded dependency caused does not count. Nor does a 500 that
// only passes on a database's "no", or a refusal by the rate or the queue. A stream or an upgrade
// is judged when its headers are sent. drivers.go sorts the errors of the usual clients.
//
// # Slow clients
//
// A body of up to 64 KiB is read before admission. A call that waits 10 ms for its client gives up
// its slot, and gets one again ahead of the queue. A backend has room for 1,024 such calls, or four
// times its concurrency, and one caller for a quarter of that. Further ones lose their connection.
// In the proxy a call keeps its slot after its client has left, because most backends go on
// working.
//
// # Shadow
//
// Routes in shadow have their own rate, slots and breaker, so they take nothing from enforced ones.
// Nobody waits. A call counts as refused if no token is free at once, or if as many run as there
// are slots and places in line. It counts as failed if it outlasts the timeout. Shadow cannot try
// fewer calls at once, so for up to 30 s it takes a slower backend for an overloaded one.
package admit
