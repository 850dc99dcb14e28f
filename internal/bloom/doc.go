// Package bloom is a filter of the ids that exist, shared by a fleet through
// Redis. It calls an id absent only while it is known to be complete; in any
// doubt it lets everything through.
//
// The filter is built in generations. The current one answers while the next
// is listed, and additions go to both. Every instance holds a short lease that
// it renews only while it owes no additions, and nothing is absent while any
// lease has lapsed. So an instance that cannot deliver an addition stops the
// whole fleet's refusals just by waiting for its lease to end.
//
// # When it lets everything through
//
//	Redis is down                               until it has the additions made meanwhile,
//	                                            or beyond 100,000 of them until a rebuild
//	Redis evicts a part, restarts, fails over   until a rebuild
//	a write's new id is unknown                 until a rebuild
//	an instance is cut off, or crashes          until it is back, or 5 minutes and a rebuild
//	the whole fleet stops and starts            until a rebuild
//
// One instance rebuilds, and another takes over 3 s after it dies. Unplanned rebuilds are one
// second to one minute apart. A listing may take the rebuild period or an hour, whichever is
// longer.
//
// # When an id that exists is called absent
//
//   - The instance that created it is unknown to the fleet: it has never reached Redis, was cut off
//     for over 5 minutes, or Redis lost its data and nobody remembers it. That lasts until it
//     reaches Redis or, if it dies, until the next rebuild.
//   - An instance died between the commit and the addition, so that request was never answered.
//     That lasts a second.
//   - The row was committed after its request had timed out, and after a rebuild had begun. That
//     lasts for the route's timeout, and at least 8 s. A still later commit, or one whose id came
//     from a path parameter, waits for the next rebuild.
//   - Redis lost writes but kept its keys, and forbids INFO. That lasts until the instance that
//     wrote them notices, in 250 ms, or has been silent for a second.
//   - Redis's clock was set back while an instance was cut off. That lasts until it has caught up.
//
// # Size
//
// At 3% false positives an id takes 0.91 bytes, and twice that during a rebuild. The instance that
// builds holds a copy in memory. The limit is 2 GB, on one shard. A check is one call to Redis for
// each reading of the id (spelling.go): six at most, and three more for a word (alias.go).
package bloom
