package store

import (
	"context"
	"database/sql"
	"fmt"
)

// A Review is what one customer says of a product.
type Review struct {
	Author string `json:"author"`
	Text   string `json:"text"`
}

// AddReview has one effect, however often it is called with the author's key.
// It returns sql.ErrNoRows for an unknown product.
func (s *Store) AddReview(ctx context.Context, key string, product int, r Review) error {
	return s.once(ctx, fmt.Sprintf("review %q %q", r.Author, key), func(tx *sql.Tx) error {
		added, err := insert(ctx, tx, `INSERT INTO snowshed_reviews (author, body, product_id) SELECT $1, $2, id FROM snowshed_products WHERE id = $3`,
			r.Author, r.Text, product)
		if err == nil && !added {
			return sql.ErrNoRows
		}
		return err
	})
}

// Reviews returns a product's latest reviews, newest first.
func (s *Store) Reviews(ctx context.Context, product int) ([]Review, error) {
	return collect(ctx, s.db, func(r *Review) []any { return []any{&r.Author, &r.Text} },
		`SELECT author, body FROM snowshed_reviews WHERE product_id = $1 ORDER BY id DESC LIMIT $2`, product, PageSize)
}

// ReviewTexts returns the text of every review, whatever the model's health.
func (s *Store) ReviewTexts(ctx context.Context) ([]string, error) {
	return collect(ctx, s.direct, func(text *string) []any { return []any{text} }, `SELECT body FROM snowshed_reviews`)
}
