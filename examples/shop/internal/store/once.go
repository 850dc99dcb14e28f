package store

import (
	"context"
	"database/sql"
)

// once makes a change unless one with that id has been made. The id is stored
// in the change's own transaction, so either both are there or neither is.
func (s *Store) once(ctx context.Context, id string, change func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	first, err := insert(ctx, tx, `INSERT INTO snowshed_applied_writes (id) VALUES ($1) ON CONFLICT DO NOTHING`, id)
	if err != nil || !first {
		return err
	}
	if err := change(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// insert reports whether the statement added a row.
func insert(ctx context.Context, tx *sql.Tx, statement string, args ...any) (bool, error) {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}
