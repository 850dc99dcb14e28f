// Package chaos holds only tests. They run a fleet of gateways in Echo under
// load, break Redis and the database, and judge what clients got and what
// reached the database. scenarios_test.go lists the failures, and room_test.go has a waiting room's.
//
// Three gateways, each with a go-redis client with default options, get about 230 requests a
// second. Every scenario checks that:
//
//   - there is no 500, no request takes 4 s, and each 429 and 503 has Retry-After;
//   - every read of a cached product gets a 200, and few reach the database;
//   - the limit and the backend's rate hold, and an exhausted client stays refused;
//   - no instance serves a value older than its own last write;
//   - after recovery the fleet shares one bucket again, and every instance reads every write;
//   - at the end every breaker closes, every slot is free, no goroutine is left, and every Redis
//     key has the prefix and an expiry.
//
// The suite must pass on a busy machine, so it checks counts and not latencies, with redis.timeout
// at 250ms. Upper bounds add the burst, and hold at all times. A lower bound is taken against the
// load that was really offered, less one token for each instance, and must be reached in one of
// four spans of 2 s.
package chaos

import (
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }
