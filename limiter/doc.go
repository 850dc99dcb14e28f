// Package limiter keeps token buckets, quotas, limits on concurrency and bans
// that a fleet shares through Redis.
//
// A busy bucket leases tokens from Redis in small batches and spends them in
// memory. Each instance also mirrors what Redis last said about a bucket, so
// it refuses a flood without asking, and carries on from the same debt, with
// its share of the limit, when Redis is lost. Without Redis the mirror is the
// bucket.
//
// A [Rule] finds the key's entry (entry.go), whose kind decides: bucket.go for a
// rate, counter.go for a quota, and slots.go for concurrency.
//
// # Token leases
//
//   - A key with under 4 requests in 250 ms takes exactly the tokens that it needs. Concurrent
//     requests for different keys share one script.
//   - A busy key under its limit leases about 250 ms of its own traffic, and at most a quarter of
//     what the bucket holds.
//   - A busy key over its limit reserves its part of the next 250 ms of tokens, and spends each
//     when it is due.
//   - A bucket that is known to be empty refuses from memory until its next token is due.
//
// A token is charged in Redis before it is spent. So while Redis works, the fleet never admits more
// than burst + rate × time since a bucket was first used, nor more than a quota. Unspent tokens go
// back after 500 ms. Until then they count as spent, so a client that uses several instances can be
// refused slightly early. Nothing is leased from a quota's last 128 tokens, or from a burst of at
// most 128 at under 8 a second for each instance. Such limits are exact.
//
// # Shares without Redis
//
// spread.go learns each client's share, in about a second of its traffic. With N instances, a new
// client gets the whole limit if a quarter or more of the fleet's clients are sticky, and else 1/N.
// An instance that has never reached Redis gives 3/4 of a rate of 1/s or more, and 1/N of any other
// limit.
//
// A client that floods one instance may be flooding all of them, so it falls back to 1/N. Under a
// rate, that is when it asks for more than its share. For a new client it is also over 32 requests
// a second under a quota, or more than the whole limit on concurrency. Apart from sticky clients
// that turn to several instances, the fleet can exceed a limit by:
//
//	a rate for each key   nothing, if the burst is N or more
//	a global rate         a tenth; a share is 0.1/N, plus 0.9 times the part of recent traffic
//	settled costs         one request's cost for each further instance
//	a quota               one request for each further instance, and its share of any use
//	                      that an instance had not heard of
//	concurrency           the requests that were already running
//
// An instance bans a key once that has also asked for the other shares. Instances keep to their
// shares for 500 ms after Redis returns, and for 2 s after the link's budget has refused a call.
// They write back what a Redis has lost, so deleting a key there does not reset a client. A quota's
// total is written once, however many instances saw it.
//
// # Memory
//
// [Config.MaxKeys] bounds the buckets, and likewise the quotas, the counts in flight and the bans.
// A bucket takes about 350 bytes, and with Redis 64 more and its key's name. Global buckets have
// their own table of 16,384. A full table keeps the keys that wait, were refused, are exhausted or
// are busy. A full list of bans drops those that end soonest. space.go bounds the keys in Redis.
package limiter
