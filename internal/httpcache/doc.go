// Package httpcache keeps HTTP responses in memory and in Redis, as an RFC 9111
// shared cache. It never calls a handler. Its caller takes these steps:
//
//	lookup := route.Lookup(…)        // memory alone; most requests end in lookup.Send()
//	answer, fill, err := lookup.Join(…) // Redis, or the rebuild that another request leads
//	w, r := fill.Begin(…)            // this request leads: run the handler with w and r
//	fill.Commit(…)                   // store the response and send it,
//	fill.Abandon(err); fill.Stale(…) // or let the waiters go, and send the stale copy
//
// Package store, beneath it, holds the bytes and knows nothing of HTTP.
//
// # HTTP's rules
//
//   - Freshness comes from s-maxage, then max-age, then Expires less Date, then the route's TTL. Of
//     two values the first counts, and one that cannot be read means stale. A valid
//     CDN-Cache-Control replaces them, on a route that has no TTL or asks for it.
//   - Any status that states its freshness is stored, except 206, 304, 412 and 416. TTL applies to
//     200, 203, 204, 300, 301 and 308, and NegativeTTL to 404 and 410.
//   - Only the handler's own headers are stored, less hop-by-hop fields and request ids. On a hit
//     they replace those of outer middleware, except in lists such as Vary and Link.
//   - A 200 with ETag or Last-Modified is kept ten minutes past its freshness, to be revalidated.
//   - If-None-Match, If-Modified-Since, Range and If-Range are answered from the copy. If-Match and
//     If-Unmodified-Since go to the handler. The whole body is sent for over 16 ranges, for several
//     ranges of a compressed copy, and where outer middleware may compress.
//   - A response's stale windows replace the route's. must-revalidate, proxy-revalidate and
//     no-cache forbid both. s-maxage, or a status from 400, turns off the route's.
//   - An unsafe method with a status below 400 invalidates its path, and those of Location and
//     Content-Location, under every host and query.
//   - A request's no-store and only-if-cached always apply. Its no-cache, max-age, min-fresh,
//     max-stale and Pragma need AllowNoCache.
//   - Surrogate-Control is passed on and not obeyed.
//
// # Where it differs from the RFCs
//
//   - Requests with credentials bypass it unless the policy says who shares a copy, and Set-Cookie
//     is never stored. must-understand does not lift no-store, and private="field" and
//     no-cache="field" count as plain. One wrong header must not leak a user's page.
//   - Freshness is not guessed from Last-Modified, since an API's data does not age as files do.
//   - A stale copy is served only inside a stale window, which thus bounds an answer's age. A
//     degraded one has no-store, and no Expires or CDN headers, so that no other cache prolongs it.
//   - Last-Modified is used to revalidate only if it differs from Date, since two versions can
//     share a second.
//   - A response's delay counts toward its age only if it came with Age. Otherwise a slow handler's
//     short max-age would be spent on arrival.
//   - A miss asks for the whole response and then applies the client's conditions, since others
//     wait for it. HEAD and range requests read copies and make none. Trailers are not stored.
//
// # When the request that others wait for goes wrong
//
// If its client leaves, the others still get the answer. If it panics, times out or is cut off,
// they try once more. After a 5xx or a refusal they fail too. If its answer cannot be shared, they
// call the handler themselves, as all requests do for the next 10 s. If its instance dies, another
// takes over within a second.
//
// # Streams and memory
//
// A response that can be stored is held back until it ends. A flushed one with no length and no
// lifetime of its own is passed on if it has a streaming type, such as application/x-ndjson, or
// "X-Accel-Buffering: no". A flush alone does not count, because proxies flush every response of
// unknown length. Bodies outside the cache can take as much memory again as the cache, or 32 MiB if
// that is more, and 32 KiB for each connection: see package bodies.
//
// # When a policy changes
//
// A shorter TTL applies to older copies too. After a change of tags or query settings, they are
// used only under StaleIfError. After a change of the name, or of who may share a copy, they are
// not used.
package httpcache
