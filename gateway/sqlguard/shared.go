package sqlguard

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
)

// statements shares the pool's statements among sessions, so that the database
// holds one copy of each for each connection, however many sessions there are.
type statements struct {
	pool *sql.DB

	mu      sync.Mutex
	byQuery map[string]*sharedStatement
}

type sharedStatement struct {
	query string
	users int                      // guarded by statements.mu
	valid atomic.Bool              // the database has accepted the query
	stmt  atomic.Pointer[sql.Stmt] // nil until it is prepared
}

func newStatements(pool *sql.DB) *statements {
	return &statements{pool: pool, byQuery: map[string]*sharedStatement{}}
}

func (all *statements) open(query string) *sharedStatement {
	all.mu.Lock()
	defer all.mu.Unlock()
	shared := all.byQuery[query]
	if shared == nil {
		shared = &sharedStatement{query: query}
		all.byQuery[query] = shared
	}
	shared.users++
	return shared
}

func (all *statements) prepare(ctx context.Context, shared *sharedStatement) (*sql.Stmt, error) {
	if shared.stmt.Load() == nil {
		stmt, err := all.pool.PrepareContext(ctx, shared.query)
		if err != nil {
			return nil, err
		}
		if !shared.stmt.CompareAndSwap(nil, stmt) {
			_ = stmt.Close()
		}
	}
	return shared.stmt.Load(), nil
}

func (all *statements) close(shared *sharedStatement) error {
	all.mu.Lock()
	shared.users--
	last := shared.users == 0
	if last {
		delete(all.byQuery, shared.query)
	}
	all.mu.Unlock()
	if stmt := shared.stmt.Load(); last && stmt != nil {
		return stmt.Close()
	}
	return nil
}
