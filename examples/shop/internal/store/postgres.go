package store

import (
	"context"
	"database/sql"
	_ "embed"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
)

var (
	//go:embed schema.sql
	schema string
	//go:embed outbox.sql
	outboxSchema string
)

// seed takes its rows as JSON.
const seed = `
	WITH accounts AS (
		INSERT INTO snowshed_accounts SELECT key, value->>'name', value->>'plan', (value->>'staff')::boolean
		FROM json_each($1) ON CONFLICT DO NOTHING)
	INSERT INTO snowshed_products (name, cents, stock)
	SELECT name, cents, stock FROM json_populate_recordset(NULL::snowshed_products, $2)
	WHERE NOT EXISTS (SELECT FROM snowshed_products) ORDER BY id`

func openPostgres(ctx context.Context, url string, products []Product) (*sql.DB, error) {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return nil, err
	}
	_, err = db.ExecContext(ctx, schema+outboxSchema)
	if err == nil {
		_, err = db.ExecContext(ctx, seed, demoAccounts, products)
	}
	if err != nil {
		_ = db.Close()
		return nil, err
	}
	return db, nil
}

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

	changes, err := collect(ctx, tx, func(change *[2]string) []any { return []any{&change[0], &change[1]} }, `
		DELETE FROM snowshed_outbox
		WHERE id IN (SELECT id FROM snowshed_outbox ORDER BY id LIMIT 100 FOR UPDATE SKIP LOCKED)
		RETURNING field, value`)
	if err != nil || len(changes) == 0 {
		return 0, err
	}
	var pairs []string
	for _, change := range changes {
		pairs = append(pairs, change[:]...)
	}
	if err := send(pairs); err != nil {
		return 0, err
	}
	return len(changes), tx.Commit()
}
