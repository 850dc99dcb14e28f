// Package deferred stores the writes that a backend cannot take now, replays
// them in order when it can, and answers for their receipts.
//
// # What is stored
//
// Nothing is stored that params or a limit refused, or that the handler answered below 500. A body
// over max_body gets 413 at any time, so that a route does not change in an outage. A body that
// outer middleware has read cannot be stored, unless it was a URL-encoded form or was only
// un-gzipped. A write keeps the rule, repeatable or not, under which it was accepted. A client that
// repeats a waiting write with its own key gets the same receipt.
//
// Whoever has a receipt's URL can read the answer, so that has no Set-Cookie. A wrong or expired
// URL gets 404, and any URL gets 503 while Redis is away.
//
// # How a replay is judged
//
// A write is applied when its route's handler has run and answered 2xx. A 302 or 303 may lead to a
// login page, so it counts only if the replay is known to have passed authentication. After a 408,
// 425 or 429, or a 409 with Retry-After, it is tried again. So it is after any 409, for a minute,
// if an earlier attempt may still be running.
//
// A write that is not repeatable is sent when the backend's health path answers 2xx or 3xx. With no
// such path it waits until as many other calls succeed as fail, or for 5 minutes. With no other
// calls it waits until nothing has failed for a second, beyond an open breaker's open_for.
//
// # Order
//
// If one write was acknowledged before another with the same order_by value was sent, it is applied
// first. A write that lacks the value goes by its identity, or else its credentials, so a renewed
// token begins a new order. A write with neither has no order. One value's writes are replayed one
// at a time. A write can be overtaken only in these cases:
//
//   - Redis is away. An instance refuses the values that it last knew to have a backlog, and sends
//     others on. It misses a backlog that began elsewhere in the last 0.5 s, or before it started.
//   - An attempt timed out and commits late. The next one waits for the route's timeout again, from
//     1 to 8 s, and no longer.
//   - An instance stalls in a replay for over 4 s, and another takes over. Only a repeat can then
//     come late. A write that is not repeatable is set aside as uncertain.
//   - It was set aside. A retry puts it behind the later writes.
//   - The route is in shadow or off, or has lost its defer. New writes do not join its backlog.
package deferred
