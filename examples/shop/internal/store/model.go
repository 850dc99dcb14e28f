package store

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// The modelled server answers at most Cores/ServiceTime queries a second.
const (
	Cores       = 4
	ServiceTime = 20 * time.Millisecond

	deepPageTime = 100 * time.Millisecond
	reportTime   = time.Second
	slowdown     = 20

	// A cold server starts coldSlowdown times slower, and is warm after warmAfter queries.
	coldSlowdown = 8
	warmAfter    = 200
)

// Health is how the modelled server behaves.
type Health int32

// A Slow server takes twenty times as long, and a Failing one refuses every
// query at once. A Cold one has empty buffers, and speeds up with each query.
const (
	Healthy Health = iota
	Slow
	Failing
	Cold
)

// errDown is what a driver returns for a dead server. The guard takes an error that it does not know for a rejected query.
var errDown = &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}

// A Model makes each query wait for one of a few cores, and hold it for a fixed time.
type Model struct {
	cores   chan struct{}
	health  atomic.Int32
	queries atomic.Int64
	warmth  atomic.Int64 // queries run since the health was set
}

func newModel() *Model { return &Model{cores: make(chan struct{}, Cores)} }

// SetHealth changes the model only, never the real server behind it.
func (m *Model) SetHealth(h Health) {
	m.warmth.Store(0)
	m.health.Store(int32(h))
}

// Queries counts the queries asked so far, answered or not.
func (m *Model) Queries() int64 { return m.queries.Load() }

type costKey struct{}

// withCost makes a query take that long in place of ServiceTime.
func withCost(ctx context.Context, cost time.Duration) context.Context {
	return context.WithValue(ctx, costKey{}, cost)
}

// work takes as long as a query would. As in a real server, one that has
// started runs to its end even if its caller leaves.
func (m *Model) work(ctx context.Context) error {
	m.queries.Add(1)
	if Health(m.health.Load()) == Failing {
		return errDown
	}
	select {
	case m.cores <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	finished := make(chan struct{})
	time.AfterFunc(m.cost(ctx), func() {
		<-m.cores
		close(finished)
	})
	select {
	case <-finished:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Model) cost(ctx context.Context) time.Duration {
	cost, ok := ctx.Value(costKey{}).(time.Duration)
	if !ok {
		cost = ServiceTime
	}
	switch Health(m.health.Load()) {
	case Slow:
		return cost * slowdown
	case Cold:
		toGo := max(warmAfter-m.warmth.Add(1), 0)
		return cost + cost*(coldSlowdown-1)*time.Duration(toGo)/warmAfter
	default:
		return cost
	}
}
