// Package chaos holds only tests. They run a fleet of gateways in Echo under
// load, break Redis and the database, and judge what clients got and what
// reached the database. scenarios_test.go lists the failures.
package chaos

import (
	"testing"

	"github.com/snowshed/snowshed/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }
