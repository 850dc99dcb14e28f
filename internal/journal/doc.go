// Package journal keeps writes in Redis Streams until some instance of the
// fleet has applied them, in order for each key.
//
// # Lanes and keys
//
// Each entry belongs to a lane, which has its own bounds and its own workers,
// and to a key, which may span lanes. A worker leases a key and gets the run of
// entries at the front of its queue. So a key that fails holds up only itself.
// A stream's consumer group could not do that: it hands out entries, not keys.
// All of the state is in Redis, so a backlog costs an instance no memory.
// lua/prelude.lua lists the keys.
//
// # Storing
//
//	append ──► confirm ──► accept       the sender is told "stored"
//	   └──────────┴──────► withdraw     the sender is told "refused"
//
// Append first asks whether the server will keep the entry (durability.go) and
// has room for it (budget.go). An append may take effect though its reply is
// lost, or no replica confirms it. So no worker gets a new entry until its
// instance has accepted it, and one that was refused is withdrawn (verdicts.go).
// If the instance says neither for six seconds, the entry goes ahead: it may
// have been acknowledged.
//
// # Applying
//
//	claim ──► read ──► begin ──► Apply ──► settle
//
// Most entries can be repeated: one that fails, or whose worker dies, is tried
// again until blame.go finds that it is at fault. An entry that cannot
// ([Config.Once]) is marked in Redis before it is sent, and the replicas confirm
// the mark. Only a result that proves it unsent removes the mark. Whoever finds
// one sets the entry aside as uncertain. Since each failure then costs a write,
// once.go sends them one at a time until one has succeeded.
//
// # When Redis goes wrong
//
// A Redis that goes back to a snapshot hands out entries that were applied
// since, and lacks those that were stored since. history.go notices both.
// Every script but append runs on a full Redis, so a journal can always drain.
// While a Cluster moves the journal's slot, no script runs at all (redis.go).
//
// An instance that starts after a Redis with no append-only file has restarted assumes the worst.
// If all instances restart too, an old append-only file goes unnoticed.
//
// # Bounds
//
// A lane holds its configured number of entries, those set aside included, and 4 KiB for each on
// average, or 32 MiB if that is more. All journals on a server share 7/16 of its maxmemory, and
// their receipts 1/16. One of several lanes gets 80% of what the others leave, and so does a caller
// that holds 50 entries or more. Under noeviction nothing is stored once Redis is 7/8 full. The
// oldest receipts go early beyond 200,000 or 128 MiB.
//
// Replicas must confirm an entry within 2 s, and one that has gone counts for 10 s more. A server
// that has had a replica within the hour and has none now takes no entries, since that replica may
// have become the master.
package journal
