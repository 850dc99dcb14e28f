// Package store is the shop's database, in memory or in PostgreSQL. Both would
// answer far faster than a demo can ask, so every query also passes through a
// model of a small server, which can be made slow or broken.
package store

import (
	"context"
	"database/sql"
	"fmt"
)

// poolSize is what an application might set, not knowing how much its database can take.
const poolSize = 32

// A Store holds products, their reviews and views, and accounts. It is safe for concurrent use.
type Store struct {
	*Model
	db *sql.DB
	// direct bypasses the model, for the outbox and for audits.
	direct *sql.DB
}

// Open connects to PostgreSQL, or makes a database in memory if postgresURL
// is empty. A catalogue that is empty gets that many products.
func Open(ctx context.Context, postgresURL string, products int) (*Store, error) {
	s := &Store{Model: newModel()}
	if postgresURL == "" {
		s.direct = sql.OpenDB(newMemory(catalogue(products)))
	} else {
		var err error
		s.direct, err = openPostgres(ctx, postgresURL, catalogue(products))
		if err != nil {
			return nil, fmt.Errorf("opening the database: %w", err)
		}
	}
	s.db = sql.OpenDB(modelled{s.Model, s.direct.Driver(), postgresURL})
	s.db.SetMaxOpenConns(poolSize)
	s.db.SetMaxIdleConns(poolSize)
	return s, nil
}

// Through returns the same store, with its queries made on what wrap makes of its pool.
// Closing the result closes s.
func (s *Store) Through(wrap func(pool *sql.DB) *sql.DB) *Store {
	wrapped := *s
	wrapped.db = wrap(s.db)
	return &wrapped
}

// Close closes the connections.
func (s *Store) Close() {
	_ = s.db.Close()
	_ = s.direct.Close()
}

// A querier is a pool or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// collect scans each row of a query into the fields of a T.
func collect[T any](ctx context.Context, db querier, fields func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	found := []T{}
	for rows.Next() {
		var row T
		if err := rows.Scan(fields(&row)...); err != nil {
			return nil, err
		}
		found = append(found, row)
	}
	return found, rows.Err()
}
