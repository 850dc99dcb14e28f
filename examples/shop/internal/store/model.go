package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// The modelled server answers at most Connections/ServiceTime queries a second.
const (
	Connections = 4
	ServiceTime = 20 * time.Millisecond

	reportTime = time.Second
	slowdown   = 20
)

// Health is how the modelled server behaves.
type Health int32

// A Slow server takes twenty times as long, and a Failing one refuses every query at once.
const (
	Healthy Health = iota
	Slow
	Failing
)

var errDown = errors.New("the database is down")

// A Model makes each query wait for one of a few connections, and hold it for a fixed time.
type Model struct {
	pool    chan struct{}
	health  atomic.Int32
	queries atomic.Int64
}

func newModel() *Model { return &Model{pool: make(chan struct{}, Connections)} }

// SetHealth changes the model only, never the real server behind it.
func (m *Model) SetHealth(h Health) { m.health.Store(int32(h)) }

// Queries counts the queries asked so far, answered or not.
func (m *Model) Queries() int64 { return m.queries.Load() }

func (m *Model) run(ctx context.Context, cost time.Duration, query func() error) error {
	m.queries.Add(1)
	select {
	case m.pool <- struct{}{}:
		defer func() { <-m.pool }()
	case <-ctx.Done():
		return ctx.Err()
	}
	switch Health(m.health.Load()) {
	case Failing:
		return errDown
	case Slow:
		cost *= slowdown
	case Healthy:
	}
	select {
	case <-time.After(cost):
		return query()
	case <-ctx.Done():
		return ctx.Err()
	}
}
