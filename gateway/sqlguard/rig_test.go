package sqlguard_test

import (
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/gateway/sqlguard"
)

const oneSlot = `{concurrency: 1, timeout: 1s}`

type rig struct {
	t        *testing.T
	gw       *gateway.Gateway
	server   *server
	pool, db *sql.DB
}

// withBackend runs test in simulated time, with those settings for the backend "db".
func withBackend(t *testing.T, backend string, test func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, backend)) })
}

func newRig(t *testing.T, backend string) rig {
	cfg, err := gateway.ParseConfig([]byte(`
backends: {db: ` + backend + `}
routes:
  - {match: /held, backend: db}
  - {match: /free, fallback: {body: later}}
  - {match: /urgent, priority: critical}
`))
	must(t, err)
	r := rig{t: t, gw: gatewaytest.New(t, cfg), server: &server{thaw: make(chan struct{})}}
	r.pool = sql.OpenDB(r.server)
	r.db = sqlguard.Wrap(r.gw, "db", r.pool)
	t.Cleanup(func() { must(t, r.db.Close()) })
	return r
}

func (r rig) expect(inFlight, failures int) {
	r.t.Helper()
	synctest.Wait()
	b := r.gw.Status().Backends[0]
	equal(r.t, "in flight and failures", fmt.Sprint(b.InFlight, b.Failures), fmt.Sprint(inFlight, failures))
}

func (r rig) exec(query string) error {
	_, err := r.db.ExecContext(r.t.Context(), query)
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
