// Package chaos holds only tests. They run a fleet of gateways in Echo under
// load, break Redis and the database, and judge what clients got and what
// reached the database. scenarios_test.go lists the failures.
package chaos

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis prints every failed dial
	goleak.VerifyTestMain(m)
}
