package pgxguard_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/snowshed/snowshed/gateway"
	"github.com/snowshed/snowshed/gateway/gatewaytest"
	"github.com/snowshed/snowshed/internal/pgtest"
	"github.com/snowshed/snowshed/internal/redistest"
)

const (
	oneSlot = `{concurrency: 1, timeout: 30s}`
	// short leaves a busy machine the time to connect.
	short = `{concurrency: 1, timeout: 2s}`
)

// A rig is a gateway with the backend "db", and the URL of a server.
type rig struct {
	*testing.T
	gw  *gateway.Gateway
	url string
}

type scenario struct {
	name, backend string
	run           func(rig)
}

// TestOnPostgreSQL also covers package sqlguard, whose module has no driver.
func TestOnPostgreSQL(t *testing.T) {
	url := pgtest.Start(t)
	for _, s := range append(pgxScenarios, sqlScenarios...) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			r := rig{T: t, url: url}
			cfg, err := gateway.ParseConfig([]byte(`{backends: {db: ` + s.backend + `}, routes: [{match: /free, fallback: {body: later}}]}`))
			r.must(err)
			r.gw = gatewaytest.New(t, cfg)
			s.run(r)
		})
	}
}

// closedPort is the URL of a server that is down.
func (r rig) closedPort() string { return "postgres://test@" + redistest.FreeAddr(r) + "/postgres" }

func (r rig) expect(inFlight, failures int) {
	r.Helper()
	want := fmt.Sprint(inFlight, failures)
	redistest.Eventually(r, "in flight and failures are "+want, func() bool {
		b := r.gw.Status().Backends[0]
		return fmt.Sprint(b.InFlight, b.Failures) == want
	})
}

// crowd runs 30 calls, which all wait until two slots are freed. It calls waiting meanwhile.
func (r rig) crowd(call func(i int), waiting func()) {
	var held []*gateway.Permit
	for range 2 {
		_, permit, err := r.gw.Acquire(r.Context(), "db")
		r.must(err)
		held = append(held, permit)
	}
	var callers sync.WaitGroup
	for i := range 30 {
		callers.Go(func() { call(i) })
	}
	redistest.Eventually(r, "all wait in the queue", func() bool { return r.gw.Status().Backends[0].Waiting == 30 })
	waiting()
	for _, permit := range held {
		permit.Done(nil)
	}
	callers.Wait()
	r.expect(0, 0)
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Errorf("got error %v, want %v", err, want)
	}
}

func (r rig) hasState(err error, want string) {
	r.Helper()
	if pg, ok := errors.AsType[*pgconn.PgError](err); !ok || pg.Code != want {
		r.Errorf("got error %v, want SQLSTATE %s", err, want)
	}
}

func (r rig) equal(got any, want string) {
	r.Helper()
	if fmt.Sprint(got) != want {
		r.Errorf("got %v, want %s", got, want)
	}
}

// second is the error of a call whose result is of no interest.
func second[T any](_ T, err error) error { return err }
