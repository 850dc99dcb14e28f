// Package defaults holds the default values that both a package and the
// gateway's config for it need.
package defaults

import "time"

const (
	// QueueWait is how long a call may wait for a slot.
	QueueWait = 500 * time.Millisecond
	// RedisPrefix starts every key and channel.
	RedisPrefix = "snowshed"
	// RedisTimeout bounds each call to Redis.
	RedisTimeout = 50 * time.Millisecond
	// LimiterKeys is how many buckets are held in memory.
	LimiterKeys = 100_000
	// RoomSession is how long a waiting room's pass lasts after its last use.
	RoomSession = 10 * time.Minute
	// RoomPerAddress is how many places in a room's line one address may hold.
	RoomPerAddress = 50
)
