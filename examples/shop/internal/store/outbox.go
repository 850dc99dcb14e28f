package store

import "context"

// DrainOutbox passes the oldest rows of PostgreSQL's outbox to send, as
// alternating fields and values, and deletes them only if it succeeds. It
// deletes instead of remembering a position, because ids are not committed in order.
func (s *Store) DrainOutbox(ctx context.Context, send func(pairs []string) error) (sent int, err error) {
	if s.health.Load() == int32(Failing) {
		return 0, errDown
	}
	tx, err := s.direct.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }()

	rows, err := tx.QueryContext(ctx, `
		DELETE FROM snowshed_outbox
		WHERE id IN (SELECT id FROM snowshed_outbox ORDER BY id LIMIT 100 FOR UPDATE SKIP LOCKED)
		RETURNING field, value`)
	if err != nil {
		return 0, err
	}
	defer func() { _ = rows.Close() }()
	var pairs []string
	for rows.Next() {
		var field, value string
		if err := rows.Scan(&field, &value); err != nil {
			return 0, err
		}
		pairs = append(pairs, field, value)
	}
	if err := rows.Err(); err != nil || len(pairs) == 0 {
		return 0, err
	}
	if err := send(pairs); err != nil {
		return 0, err
	}
	return len(pairs) / 2, tx.Commit()
}
