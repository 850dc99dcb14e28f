// Package store keeps tagged values in memory and in Redis, rebuilds each
// once for a whole fleet, and lets invalidations win over slow readers. It
// knows nothing of HTTP.
//
// Two records decide whether an entry is valid. localInvalidations holds this
// process's writes and the broadcasts, and applies to the entries in memory.
// Versions are in Redis, and apply to the entries that come from there.
//
// # Why a slow reader cannot store an old value
//
// Before a load reads the source, it notes the versions of its tags. An invalidation changes those
// versions in Redis, and is broadcast. An entry counts only while its versions are current. Say
// that a load notes version 5, a write commits and makes it 6, and the load then stores what it
// read. That entry has version 5, so it is never served. This also holds for tags that the load
// adds later. A writer never waits for a reader. TestThePromise, in package httpcache, checks every
// read in a random run of reads, stalls, writes and Redis faults.
//
// A write that timed out may still commit. So its invalidation is repeated at doubling intervals
// from 250 ms, for the route's timeout or for 8 s, whichever is longer.
//
// # When Redis fails
//
//   - A copy that cannot be checked is served until its freshness ends, and each instance reloads
//     ten of them a second. If an instance missed an invalidation and Redis then lost it, that
//     instance may keep its copy.
//   - A new master may have missed an invalidation. Instances that heard it still refuse the old
//     copy. One that starts later may serve it.
//   - An instance holds 65,536 pending tags of each kind. Beyond that, successful writes remove
//     every copy when Redis is back, and the other kinds make every copy stale.
//   - A shutdown waits up to 3 s for repeats, and tries for 2 s to send what is pending.
//   - If an instance disappears while Redis is down, nobody knows what it had pending. About six
//     seconds after Redis is back, the others reload the whole cache: 100 copies at once and then
//     20 a second, as they are asked for. A copy that waits for its turn is served as degraded.
//     Typed values are loaded at once.
//
// # Room in Redis
//
// ledger.go has the budget. Entries that come faster than the oldest can be deleted, or that are
// very large for this Redis, stay in memory alone. Under an allkeys-* policy the budget is half of
// maxmemory, and in a Redis that other programs keep full it is 1/16. In a Cluster it is one
// shard's, for all shards together. Bodies from 1 KiB are compressed.
package store
