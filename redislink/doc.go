// Package redislink is the one way from Snowshed to Redis. It gives every
// call a deadline, whatever options the client has, and gives every stage the
// same view of Redis's health, of the fleet and of its broadcasts.
//
// # Deadlines and health
//
// No request touches a socket. It queues its command for one of a few senders, and waits on a timer.
// After three failures in a row, or two missed heartbeats, a server is down and its
// commands fail at once. Only a heartbeat brings it back. A heartbeat writes, so a read-only or
// full Redis stays down. Each shard of a Cluster has its own health.
//
//   - A call that is late while others are answered in time fails, but is not held against the
//     server. Nor is one of over 32 KiB.
//   - A server whose heartbeats take over half of the timeout must answer them for 1 s before it is
//     used again. That grows to 4, 16 and 64 s if it goes down again within 30 s each time.
//   - A new connection may take 5 s to sign in, as a credentials provider may need.
//   - A server that forbids scripts, strings or sorted sets is down. Any other command that it
//     forbids fails alone. A Cluster's shard that is given as a single server is down too.
//
// go-redis prints failed dials to standard error. redis.SetLogger changes that for the whole
// process, so it is left to the application.
//
// # Broadcasts
//
// Each heartbeat echoes on the instance's subscription. Broadcasts are trusted for 600 ms and two
// timeouts after the last echo, by the monotonic clock. After a longer silence or pause some may
// have been missed. The cache then checks each copy against Redis before
// it trusts it. Where an ACL forbids the channels, that goes on for good, after one warning.
//
// # Calls
//
// A copy in memory, and a client that is known to be over its limit, cost no call. A quiet bucket
// costs one for each request, and a busy one a few a second. A copy from Redis or an invalidation
// takes one round trip, a write with an idempotency key two, and a rebuild three. In the
// background, each instance makes about this many calls a second:
//
//	heartbeat          5 to each master, and in a Cluster as many pings
//	controls           1.4
//	blocks, bans       1.4 each, or a tenth of that while there are none
//	dashboard          0.2, or 1 while somebody watches
//	each journal       2, or 5 to 10 with a backlog
//	traffic counts     2, and 2 more while limits for each client have traffic
//	cache's ledger     10 while entries are stored
//	INFO               1 to each master, while something is stored there
//	idempotency        1, and up to 10,000 after a break in the connection
//	each room          4
//	each filter        4
//	change stream      12
//
// # Keys
//
// Each name follows the prefix and a colon. Clients' keys, URLs and tags appear only as hashes.
//
//	{fleet}, {fleet}:v1:…, probe:N   live instances, heartbeats and summaries; seconds
//	limit:v1:NAME:RATE:BURST:HASH    when a bucket is full, as redis_rate stores it; until then
//	limit:v1:notes:…                 that bucket's debt, and what it took over from other rates
//	limit:v1:rates:…                 a limit's recent rates; a week
//	limit:v1:quota:…                 what a client has used; an hour past the period
//	limit:v1:slots:…                 a client's requests in flight; 3 s
//	limit:v1:{bans}…, …{blocks}…     bans and blocks, with the clients' names; with the last one
//	limit:v1:{traffic}:…             request counts, from which shares are learned; 2 s to an hour
//	c1:{XX}:e:HASH                   a cache entry; XX is one of 256 hash tags
//	c1:{XX}:l:HASH                   the lock on its rebuild; 1 s unless renewed
//	c1:{XX}:v:HASH, …:f:HASH         a tag's version and last failed write; a minute past its
//	                                 entries, and at least 10 minutes after an invalidation
//	c1:{ledger}:…                    the size and age of each entry and version
//	c1:roster                        instances that may hold pending invalidations; a day
//	idempotency:v2:…, …:v1:…         which writes have run, and their answers; the route's ttl
//	journal:v1:{NAME}:…              accepted writes; no expiry while they wait
//	journal:v1:all                   the journals, which share a budget; 7 days
//	room:v1:…                        a waiting room's line
//	controls                         switches and overrides; 30 days after a gateway last ran
//	filter:{NAME}…                   an existence filter; three rebuild periods, or 3 hours
//	changes                          the change stream; 7 days after a gateway last ran
//
// The channels are bus:TOPIC, and one echo:ID for each instance.
package redislink
